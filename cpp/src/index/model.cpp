#include "index/model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "linalg/product.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::ivf {
namespace {

using fixed::pad_length;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// At equal distances, a tighter list holds more of a query's neighbors per row.
constexpr float kVarianceWeight = 0.3F;
constexpr std::uint32_t kUntrainedShortlistSize = 150, kUntrainedRowCount = 1000;

/// A `head_bit_count` of 0 is the one that the file format gives an overflow list. Every
/// coefficient matters alike, so more of them have a head than in a fitted code.
fixed::RowCode make_uniform_code(std::size_t dimension, std::size_t bit_count,
                                 std::size_t head_bit_count) {
  dimension = std::min(dimension, bit_count);
  if (head_bit_count == 0)
    head_bit_count = std::max(std::min(dimension, bit_count / 2), bit_count / 3);
  return fixed::RowCode::make_uniform(dimension, bit_count, head_bit_count, kernels::kShortWindow);
}

}  // namespace

kernels::Shortlist& ShortlistBuffer::reset(std::size_t capacity) {
  keys_.resize(2 * capacity + 2 * kernels::kBlockRows);
  rows_.resize(keys_.size());
  return shortlist_ = {keys_.data(), rows_.data(), 0, capacity, kInfinity};
}

ScannedCode::ScannedCode(fixed::RowCode code) : RowCode(std::move(code)) {
  const auto deviations = get_deviations();
  double energy = 0, head_energy = 0;
  std::int32_t coefficient = 0;
  for (const fixed::BitGroup& group : get_groups()) {
    const double error = fixed::get_error(group, get_window_bits());
    for (std::uint32_t i = 0; i < group.count; ++i, ++coefficient) {
      const double deviation = deviations[coefficient];
      energy += deviation * deviation * (1 - error);
      if (group.head_bits == 0 || bit_factors.size() >= 8 * kernels::kMaxScannedBytes) continue;
      const fixed::Table& head = fixed::get_table(get_window_bits(), group.head_bits, 0);
      head_energy += deviation * deviation * (1 - head.error);
      for (int bit = group.head_bits; bit-- > 0;) {
        bit_coefficients.push_back(coefficient);
        bit_factors.push_back(static_cast<float>(std::ldexp(deviation * head.cell_step, bit)));
      }
    }
  }
  // A score then estimates the product with the code's direction.
  for (float& factor : bit_factors) factor /= static_cast<float>(std::sqrt(energy));
  head_share = static_cast<float>(head_energy / energy);
  const std::size_t padded = round_up(bit_factors.size() + 1, 8 * kernels::kScannedBytePadding);
  bit_coefficients.resize(padded, bit_coefficients.empty() ? 0 : bit_coefficients.back());
  bit_factors.resize(padded, 0.0F);
}

Model::Model(ModelParts parts)
    : ModelParts(std::move(parts)),
      row_biases_(round_up(get_list_count(), kernels::kBlockRows), kInfinity),
      overflow_code_(
          make_uniform_code(get_dimension(), fixed::count_code_bits(bytes_per_vector), 0)) {
  const Buffer<float> zeros(pad_length(get_dimension()), 0.0F);
  Buffer<float> centroid(zeros.size());
  for (std::size_t list = 0; list < get_list_count(); ++list)
    row_biases_[list] = centroids.add_row(list, 1, zeros.data(), centroid.data());
  query_biases_ = row_biases_;
  for (std::size_t list = 0; list < get_list_count(); ++list)
    query_biases_[list] += kVarianceWeight * list_variances[list];
}

std::size_t Model::choose_head_bits(std::size_t bit_count, std::size_t dimension) {
  // Longer heads take longer to scan, and shorter ones need a longer shortlist.
  const double bits =
      std::min(0.42 * static_cast<double>(bit_count), 1.05 * static_cast<double>(dimension));
  return std::max<std::size_t>(8 * static_cast<std::size_t>(std::lround(bits / 8)), 32);
}

Model Model::make_untrained(std::size_t n_features, std::size_t bytes_per_vector, Metric metric,
                            std::uint64_t seed, std::vector<double> center,
                            std::size_t head_bit_count) {
  const std::size_t bit_count = fixed::count_code_bits(bytes_per_vector);
  fixed::Embedding embedding(n_features, bit_count, seed, metric == Metric::cosine);
  const std::size_t dimension = embedding.get_dimension();
  require_format(center.empty() || (center.size() == dimension &&
                                    std::isfinite(dot(center.data(), center.data(), dimension))),
                 "the index is corrupt: its center is invalid");
  embedding.set_center(std::move(center));
  auto code = make_uniform_code(dimension, bit_count, head_bit_count);
  const SearchDefaults defaults{1, kUntrainedShortlistSize, kUntrainedRowCount,
                                static_cast<float>(1 / std::sqrt(1 - code.get_relative_error()))};
  const std::vector<float> origin(dimension);
  return Model({metric,
                bytes_per_vector,
                std::move(embedding),
                {},
                CompactMatrix({origin.data(), 1, dimension}, true),
                {Transform{{}, ScannedCode(std::move(code))}},
                {0},
                {},
                {0},
                defaults});
}

void Model::write(ByteWriter& writer) const {
  writer.put(static_cast<std::uint8_t>(metric));
  writer.put(static_cast<std::uint32_t>(bytes_per_vector));
  writer.put(static_cast<std::uint16_t>(embedding.is_trained() ? transforms.size() : 0));
  if (!embedding.is_trained()) {
    writer.put<std::uint64_t>(embedding.get_feature_count());
    writer.put(embedding.get_seed());
    writer.put(static_cast<std::uint32_t>(transforms[0].code.get_head_bit_count()));
    writer.put_varint(embedding.get_center().size());
    writer.put_array(embedding.get_center().data(), embedding.get_center().size());
    return;
  }
  writer.put(static_cast<std::uint16_t>(get_list_count()));
  writer.put(defaults.probe_count);
  writer.put(defaults.shortlist_size);
  writer.put(defaults.row_count);
  writer.put(defaults.product_gain);
  writer.put_varint(defaults.penalty_limits.size());
  writer.put_array(defaults.penalty_limits.data(), defaults.penalty_limits.size());
  writer.put_array(list_variances.data(), list_variances.size());
  embedding.write(writer);
  rotation.write(writer);
  centroids.write(writer);
  for (const Transform& transform : transforms) {
    transform.rotation.write(writer);
    transform.code.write(writer);
  }
  if (transforms.size() == 1) return;
  writer.put_array(list_transforms.data(), get_list_count());
  local_centroids.write(writer);
}

Model Model::read(ByteReader& reader) {
  const auto metric = static_cast<Metric>(reader.get<std::uint8_t>());
  const std::size_t bytes_per_vector = reader.get<std::uint32_t>();
  const std::size_t transform_count = reader.get<std::uint16_t>();
  require_format(metric <= Metric::cosine && bytes_per_vector > fixed::kScaleBytes &&
                     bytes_per_vector <= fixed::kMaxCodeBytes,
                 "the index is corrupt: its metric or code size is invalid");
  if (transform_count == 0) {
    const std::size_t n_features = fixed::read_feature_count(reader);
    const auto seed = reader.get<std::uint64_t>();
    const std::size_t head_bit_count = reader.get<std::uint32_t>();
    require_format(head_bit_count > 0, "the index is corrupt: its codes have no head");
    return make_untrained(n_features, bytes_per_vector, metric, seed,
                          reader.get_array<double>(reader.get_varint()), head_bit_count);
  }
  const std::size_t list_count = reader.get<std::uint16_t>();
  const SearchDefaults defaults{reader.get<std::uint32_t>(), reader.get<std::uint32_t>(),
                                reader.get<std::uint64_t>(), reader.get<float>(),
                                reader.get_array<float>(reader.get_varint())};
  auto list_variances = reader.get_array<float>(list_count);
  const auto is_valid = [](float value) { return value >= 0 && value <= 1e30F; };
  require_format(defaults.probe_count > 0 && defaults.probe_count <= list_count &&
                     defaults.shortlist_size > 0 && defaults.row_count > 0 &&
                     defaults.product_gain > 0 && defaults.product_gain < 100 &&
                     std::ranges::all_of(defaults.penalty_limits, is_valid) &&
                     std::ranges::all_of(list_variances, is_valid),
                 "the index is corrupt: its search defaults are invalid");
  auto embedding = fixed::Embedding::read(reader, metric == Metric::cosine);
  const std::size_t dimension = embedding.get_dimension();
  const std::uint64_t seed = embedding.get_seed();
  ModelParts parts{metric,
                   bytes_per_vector,
                   std::move(embedding),
                   Rotation::read(reader, dimension, seed, true),
                   CompactMatrix::read(reader, list_count, dimension),
                   {},
                   std::vector<std::uint16_t>(list_count),
                   {},
                   std::move(list_variances),
                   defaults};
  while (parts.transforms.size() < transform_count) {
    Rotation rotation = Rotation::read(reader, dimension, seed, false);
    parts.transforms.push_back(
        {std::move(rotation), ScannedCode(fixed::RowCode::read(
                                  reader, dimension, fixed::count_code_bits(bytes_per_vector)))});
  }
  if (transform_count > 1) {
    parts.list_transforms = reader.get_array<std::uint16_t>(list_count);
    require_format(std::ranges::max(parts.list_transforms) < transform_count,
                   "the index is corrupt: a list has no transform");
    parts.local_centroids = CompactMatrix::read(reader, list_count, dimension);
  }
  return Model(std::move(parts));
}

std::size_t Model::count_bytes() const {
  std::size_t total = sizeof(Model) + overflow_code_.count_memory() + embedding.count_bytes() +
                      rotation.count_bytes() + centroids.count_bytes() +
                      local_centroids.count_bytes() +
                      (2 * row_biases_.size() + list_variances.size()) * sizeof(float) +
                      list_transforms.size() * sizeof(std::uint16_t);
  for (const Transform& transform : transforms) {
    total += sizeof(Transform) + transform.rotation.count_bytes() + transform.code.count_memory();
  }
  return total;
}

void Model::score_lists(const float* vector, double factor, bool is_query,
                        Buffer<float>& keys) const {
  keys.resize(row_biases_.size(), kInfinity);
  // Past this factor the biases no longer change the order.
  centroids.score(vector, static_cast<float>(-2 * std::min(factor, 0x1p60)),
                  (is_query ? query_biases_ : row_biases_).data(), keys.data());
}

/// One thread's buffers.
class Model::Encoder {
 public:
  Encoder(const Model& model, CodedRows& coded)
      : model_(model),
        coded_(coded),
        workspace_(model.bytes_per_vector, model.get_dimension()),
        rotated_(pad_length(model.get_dimension()), 0.0F),
        residual_(rotated_) {}

  /// Codes factor · vector as row `row`.
  void encode(const float* vector, double factor, std::size_t row) {
    vector = model_.rotation.apply(vector, rotated_.data());
    model_.score_lists(vector, factor, false, keys_);
    kernels::Shortlist& nearest = nearest_.reset(1);
    kernels::active<kernels::ListScanKernels>().select(keys_.data(), keys_.size(), nearest);
    auto list = static_cast<std::size_t>(nearest.rows[0]);
    float* const residual = residual_.data();
    const float squared_norm = model_.get_local_centroids().add_row(
        list, static_cast<float>(-1 / factor), model_.get_rotation(list).apply(vector, residual),
        residual);

    float gain = model_.get_code(list).estimate_gain(residual, workspace_);
    if (model_.embedding.is_trained() &&
        model_.get_code(list).measure_mismatch(gain, squared_norm) > kMaxMismatch) {
      list = model_.get_overflow_list(list);
      gain = model_.get_code(list).estimate_gain(residual, workspace_);
    }
    const fixed::RowCode& code = model_.get_code(list);
    code.encode(residual, gain, workspace_);
    const std::uint16_t norm = fixed::encode_scale(factor * std::sqrt(squared_norm));
    const std::size_t size = model_.bytes_per_vector;
    std::uint8_t* const record = &coded_.records[row * size];
    std::copy_n(workspace_.get_code(), ceil_div(code.get_bit_count(), 8), record);
    record[size - 2] = static_cast<std::uint8_t>(norm);
    record[size - 1] = static_cast<std::uint8_t>(norm >> 8);
    coded_.lists[row] = static_cast<std::uint32_t>(list);
  }

 private:
  const Model& model_;
  CodedRows& coded_;
  fixed::Workspace workspace_;
  Buffer<float> rotated_, residual_, keys_;
  ShortlistBuffer nearest_;
};

CodedRows Model::encode(const InputRows& rows, const fixed::Embedding& embedder,
                        unsigned threads) const {
  embedder.check_width(rows, "X");
  const std::size_t count = count_rows(rows);
  CodedRows coded{std::vector<std::uint32_t>(count),
                  Buffer<std::uint8_t>(count * bytes_per_vector, 0)};
  parallel_for(count, embedding.get_chunk_size(), threads, [&](std::size_t begin, std::size_t end) {
    fixed::EmbeddedRows embedded;
    embedder.embed(rows, begin, end, {.min_factor = embedding.is_trained() ? 1.0 : 0.0}, embedded);
    Encoder encoder(*this, coded);
    for (std::size_t i = 0; i < end - begin; ++i) {
      if (embedded.is_zero[i]) {
        coded.lists[begin + i] = static_cast<std::uint32_t>(get_zero_list());
      } else {
        encoder.encode(embedded.get_row(i), embedded.factors[i], begin + i);
      }
    }
  });
  return coded;
}

void Model::decode(const CodedRows& coded, MatrixView<float> rows, unsigned threads) const {
  const std::size_t dimension = get_dimension(), stride = pad_length(dimension);
  parallel_for(
      rows.rows, embedding.get_chunk_size(), threads, [&](std::size_t begin, std::size_t end) {
        fixed::Workspace workspace(bytes_per_vector, dimension);
        Buffer<float> storage((end - begin) * stride, 0.0F);
        const MatrixView<float> vectors{storage.data(), end - begin, dimension, stride};
        for (std::size_t i = begin; i < end; ++i) {
          const std::size_t list = coded.lists[i];
          if (list == get_zero_list()) continue;
          const std::uint8_t* const record = &coded.records[i * bytes_per_vector];
          const fixed::RowCode& code = get_code(list);
          const std::size_t count = code.get_coefficient_count();
          std::copy_n(record, bytes_per_vector, workspace.get_code());
          code.decode(workspace);
          const float norm = read_norm({record, bytes_per_vector});
          const float* const values = workspace.get_values();
          const float inverse_norm =
              1 / std::sqrt(fixed::compute_products(values, values, count).squared_norm + 1e-37F);
          float* const vector = vectors.row(i - begin);
          for (std::size_t j = 0; j < count; ++j)
            vector[j] = values[j] * inverse_norm * (norm / defaults.product_gain);
          get_local_centroids().add_row(get_parent(list), 1, vector, vector);
          get_rotation(list).invert(vector);
          rotation.invert(vector);
        }
        embedding.restore(vectors, rows.slice(begin, end));
        for (std::size_t i = begin; i < end; ++i) {
          if (coded.lists[i] == get_zero_list()) std::fill_n(rows.row(i), rows.cols, 0.0F);
        }
      });
}

}  // namespace featpress::ivf
