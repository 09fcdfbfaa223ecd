#include "index/compact_matrix.hpp"

#include <algorithm>
#include <cmath>

#include "codec/fixed/row_code.hpp"
#include "support/checks.hpp"

namespace featpress::ivf {
namespace {

/// Fitted vectors have a mean squared norm of 1, so no entry comes near this.
constexpr float kMaxEntry = 1e6F;

bool is_valid_entry(float value) { return std::abs(value) <= kMaxEntry; }

}  // namespace

CompactMatrix::CompactMatrix(std::size_t row_count, std::size_t column_count, bool is_precise)
    : row_count_(row_count),
      column_count_(column_count),
      stride_(round_up(column_count, 16)),
      scales_(round_up(row_count, kernels::kRowPadding), 1.0F) {
  const std::size_t size = scales_.size() * stride_ + kernels::kVectorPadding;
  if (is_precise) {
    floats_.assign(size, 0.0F);
  } else {
    bytes_.assign(size, kernels::kZeroByte);
  }
}

CompactMatrix::CompactMatrix(MatrixView<const float> matrix, bool is_precise)
    : CompactMatrix(matrix.rows, matrix.cols, is_precise) {
  for (std::size_t i = 0; i < row_count_; ++i) {
    const std::span row(matrix.row(i), column_count_);
    if (is_precise) {
      std::ranges::copy(row, &floats_[i * stride_]);
      continue;
    }
    float largest = 1e-30F;
    for (const float value : row) largest = std::max(largest, std::abs(value));
    scales_[i] = largest / 127;
    std::ranges::transform(row, &bytes_[i * stride_], [&](float value) {
      return static_cast<std::uint8_t>(std::lround(value / scales_[i]) + kernels::kZeroByte);
    });
  }
}

void CompactMatrix::write(ByteWriter& writer) const {
  writer.put<std::uint8_t>(floats_.empty() ? 1 : sizeof(float));
  for (std::size_t i = 0; i < row_count_; ++i) {
    if (floats_.empty()) {
      writer.put(scales_[i]);
      writer.put_array(&bytes_[i * stride_], column_count_);
    } else {
      writer.put_array(&floats_[i * stride_], column_count_);
    }
  }
}

CompactMatrix CompactMatrix::read(ByteReader& reader, std::size_t row_count,
                                  std::size_t column_count) {
  const auto entry_bytes = reader.get<std::uint8_t>();
  const bool is_precise = entry_bytes == sizeof(float);
  require_format(is_precise || entry_bytes == 1, "the index is corrupt: a matrix has entries of ",
                 entry_bytes, " bytes");
  ByteReader rows(reader.take(row_count, column_count * entry_bytes + (is_precise ? 0 : 4)),
                  "index");
  CompactMatrix matrix(row_count, column_count, is_precise);
  for (std::size_t i = 0; i < row_count; ++i) {
    if (is_precise) {
      std::ranges::copy(rows.get_array<float>(column_count), &matrix.floats_[i * matrix.stride_]);
    } else {
      matrix.scales_[i] = rows.get<float>();
      std::ranges::copy(rows.take(column_count), &matrix.bytes_[i * matrix.stride_]);
    }
  }
  require_format(std::ranges::all_of(matrix.floats_, is_valid_entry) &&
                     std::ranges::all_of(matrix.scales_, is_valid_entry),
                 "the index is corrupt: a matrix has an entry out of range");
  return matrix;
}

void CompactMatrix::prefetch_row(std::size_t row) const {
  for (std::size_t j = 0; j < stride_ && !bytes_.empty(); j += 64)
    __builtin_prefetch(&bytes_[row * stride_ + j]);
}

void CompactMatrix::solve(float* vector) const {
  const auto multiply_transposed = [this](const float* from, float* to) {
    dispatch([&](const auto& calls, const auto& matrix) {
      calls.multiply_transposed(matrix, from, to);
    });
  };
  const std::size_t length = fixed::pad_length(column_count_);
  Buffer<float> estimate(length, 0.0F), target(length, 0.0F);
  multiply_transposed(vector, estimate.data());
  if (floats_.empty()) {
    // The transpose is 1% from the inverse; one step of iterative refinement leaves 0.01%.
    multiply(estimate.data(), target.data());
    for (std::size_t j = 0; j < row_count_; ++j) target[j] = 2 * vector[j] - target[j];
    multiply_transposed(target.data(), estimate.data());
  }
  std::copy_n(estimate.begin(), column_count_, vector);
}

}  // namespace featpress::ivf
