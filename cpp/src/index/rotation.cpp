#include "index/rotation.hpp"

#include <algorithm>

#include "support/checks.hpp"

namespace featpress::ivf {
namespace {

enum class Kind : std::uint8_t { identity, matrix, low_rank };

}  // namespace

Rotation::Rotation(mixture::Basis basis, std::uint64_t seed)
    : basis_(std::move(basis)),
      forward_(make_reflectors(BlockReflector::Order::first_to_last)),
      inverse_(make_reflectors(BlockReflector::Order::last_to_first)),
      remainder_(std::in_place, basis_.n_features - basis_.rank, basis_.n_features - basis_.rank,
                 seed) {}

std::vector<BlockReflector> Rotation::make_reflectors(BlockReflector::Order order) const {
  std::vector<BlockReflector> reflectors;
  for (std::size_t first = 0; first < basis_.rank; first += BlockReflector::kBlockSize) {
    reflectors.push_back(basis_.make_reflector(
        first, std::min(basis_.rank, first + BlockReflector::kBlockSize), order));
  }
  if (order == BlockReflector::Order::last_to_first) std::ranges::reverse(reflectors);
  return reflectors;
}

void Rotation::write(ByteWriter& writer) const {
  const Kind kind = remainder_ ? Kind::low_rank : axes_.is_empty() ? Kind::identity : Kind::matrix;
  writer.put(static_cast<std::uint8_t>(kind));
  if (kind == Kind::matrix) axes_.write(writer);
  if (kind == Kind::low_rank) {
    writer.put_varint(basis_.rank);
    writer.put_array(basis_.directions.data(), basis_.directions.size());
  }
}

Rotation Rotation::read(ByteReader& reader, std::size_t dimension, std::uint64_t seed,
                        bool may_be_low_rank) {
  const auto kind = static_cast<Kind>(reader.get<std::uint8_t>());
  if (kind == Kind::identity) return {};
  if (kind == Kind::matrix) return Rotation(CompactMatrix::read(reader, dimension, dimension));
  mixture::Basis basis{.n_features = dimension, .rank = reader.get_varint()};
  require_format(may_be_low_rank && kind == Kind::low_rank && basis.rank < dimension,
                 "the index is corrupt: a rotation has an unknown kind or too many axes");
  basis.directions = reader.get_array<std::int16_t>(basis.count_values(basis.rank));
  return {std::move(basis), seed};
}

std::size_t Rotation::count_bytes() const {
  // Each direction of the reflectors has two float matrices.
  return axes_.count_bytes() +
         basis_.directions.size() * (sizeof(std::int16_t) + 4 * sizeof(float));
}

const float* Rotation::apply(const float* vector, float* out) const {
  if (!remainder_) {
    if (axes_.is_empty()) return vector;
    axes_.multiply(vector, out);
    return out;
  }
  // The reflections leave axis k in coordinate n - 1 - k.
  const std::size_t n = basis_.n_features, rank = basis_.rank;
  Buffer<float> reflected(vector, vector + n);
  for (const BlockReflector& reflector : forward_) reflector.apply({reflected.data(), 1, n});
  std::copy_n(reflected.rbegin(), rank, out);
  remainder_->transform(MatrixView<const float>{reflected.data(), 1, n - rank},
                        MatrixView<float>{out + rank, 1, n - rank});
  return out;
}

void Rotation::invert(float* coefficients) const {
  if (!remainder_) {
    if (!axes_.is_empty()) axes_.solve(coefficients);
    return;
  }
  const std::size_t n = basis_.n_features, rank = basis_.rank;
  Buffer<float> reflected(n);
  std::copy_n(coefficients, rank, reflected.rbegin());
  remainder_->adjoint(MatrixView<const float>{coefficients + rank, 1, n - rank},
                      MatrixView<float>{reflected.data(), 1, n - rank});
  for (const BlockReflector& reflector : inverse_) reflector.apply({reflected.data(), 1, n});
  std::ranges::copy(reflected, coefficients);
}

}  // namespace featpress::ivf
