#include "codec/fixed/quantizer_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "codec/fixed/bit_string.hpp"
#include "kernels/short_product.hpp"
#include "kernels/vector.hpp"
#include "mixture/fit.hpp"
#include "mixture/serialization.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress::fixed {
namespace {

using Direction = mixture::Transform::Direction;

enum Flag : std::uint8_t { kRotated = 1, kNonnegative = 2 };

constexpr int kScaleBits = 8 * kScaleBytes;
constexpr float kMaxFloat = std::numeric_limits<float>::max();
constexpr std::size_t kGainSampleCount = 4096;
/// Brings a transform's results back to norms of at most 1.
constexpr double kTransformScale = 0x1p-12;
/// A quantizer serves many more rows than it is fitted on, so its model's size hardly counts.
constexpr std::size_t kExpectedRowCount = 1'000'000;

/// The long window has 2% to 6% less error and takes four times as long, which does not pay where
/// the projection loses far more.
int choose_window(const Embedding& embedding, std::size_t bit_count) {
  const std::size_t dimension = embedding.get_dimension();
  const bool is_long =
      bit_count <= dimension * kMaxLongWindowDepth && 2 * dimension > embedding.get_feature_count();
  return is_long ? kernels::kLongWindow : kernels::kShortWindow;
}

std::vector<float> compute_lower_bounds(const Embedding& embedding) {
  std::vector<float> bounds;
  for (const double center : embedding.get_center())
    bounds.push_back(static_cast<float>(std::clamp(-center / embedding.get_scale(), -1e30, 1e30)));
  return bounds;
}

bool has_value_below(std::span<const float> vector, float factor, std::span<const float> bounds) {
  constexpr float kRoundingError = 1e-5F;
  int is_below = 0;  // No early exit, so that the loop vectorizes.
  for (std::size_t j = 0; j < vector.size(); ++j)
    is_below |= static_cast<int>(vector[j] * factor < bounds[j] - kRoundingError);
  return is_below != 0;
}

}  // namespace

double GainGrid::to_level(double gain) {
  return kLevelsPerOctave * std::log2(std::max(gain, 1e-30));
}

std::uint32_t GainGrid::encode(double gain) const {
  if (bits == 0) return 0;
  // A gain just below the grid costs less there than the escape's 16 bits would.
  const double code = std::round(to_level(gain)) - first_level;
  return code >= -2 && code < get_escape() ? static_cast<std::uint32_t>(std::max(code, 0.0))
                                           : get_escape();
}

float GainGrid::decode(std::uint32_t code) const {
  return std::exp2((static_cast<float>(first_level) + static_cast<float>(code)) / kLevelsPerOctave);
}

QuantizerModel::QuantizerModel(std::size_t n_features, std::size_t bytes_per_vector,
                               std::uint64_t seed)
    : embedding_(n_features, count_code_bits(bytes_per_vector), seed, false),
      code_size_(bytes_per_vector) {
  const std::size_t bit_count = count_row_bits(true);
  codes_.push_back(RowCode::make_uniform(embedding_.get_dimension(), bit_count, 0,
                                         choose_window(embedding_, bit_count)));
}

QuantizerModel::QuantizerModel(Embedding embedding, std::size_t code_size,
                               std::vector<std::uint8_t> stored_mixture, std::uint8_t flags)
    : embedding_(std::move(embedding)),
      code_size_(code_size),
      stored_mixture_(std::move(stored_mixture)),
      mixture_(std::make_unique<mixture::MixtureModel>(mixture::read_mixture(stored_mixture_))),
      water_level_(
          mixture::find_water_level(mixture_->clusters(), 8.0 * static_cast<double>(code_size))),
      cluster_bits_(static_cast<int>(std::bit_width(count_clusters() - 1))) {
  if (flags & kRotated)
    rotation_.emplace(embedding_.get_dimension(), embedding_.get_dimension(),
                      embedding_.get_seed());
  if (flags & kNonnegative) lower_bounds_ = compute_lower_bounds(embedding_);
}

bool QuantizerModel::is_below_bounds(const float* vector, double factor) const {
  return has_value_below({vector, lower_bounds_.size()}, static_cast<float>(factor), lower_bounds_);
}

std::size_t QuantizerModel::count_row_bits(bool is_escaped) const {
  return 8 * code_size_ - cluster_bits_ - gains_.bits - (is_escaped ? kScaleBits : 0);
}

std::size_t QuantizerModel::get_chunk_size() const {
  return embedding_.get_chunk_size() * std::clamp<std::size_t>(count_clusters() / 8, 1, 16);
}

void QuantizerModel::fit_codes() {
  codes_.clear();
  std::vector<double> variances(embedding_.get_dimension());
  for (std::size_t cluster = 0; cluster < count_clusters(); ++cluster) {
    std::transform(mixture_->get_levels(cluster), mixture_->get_levels(cluster) + variances.size(),
                   variances.begin(), [&](int level) {
                     return std::ldexp(mixture::level_to_variance(level), 2 * mixture_->exponent());
                   });
    for (const bool is_escaped : {false, true})
      codes_.push_back(RowCode::fit(variances, count_row_bits(is_escaped), 0));
  }
}

QuantizerModel QuantizerModel::fit(const InputRows& rows, std::size_t bytes_per_vector,
                                   std::uint64_t seed, unsigned threads) {
  const std::size_t bit_count = count_code_bits(bytes_per_vector);
  const std::size_t dimension = Embedding::plan_dimension(count_features(rows), bit_count);
  const FitPlan plan = mixture::plan_fit(count_rows(rows), dimension);
  TrainingSample sample;
  Embedding embedding = Embedding::fit(rows, plan.n_rows, bit_count, seed, false, threads, sample);

  mixture::MixtureOptions options;
  options.seed = seed;
  // An escaped code keeps at least one bit.
  const std::size_t max_cluster_bits =
      std::min<std::size_t>(bit_count - GainGrid::kMaxBits - 1, 12);
  options.n_transforms = std::min(plan.n_transforms, std::size_t{1} << max_cluster_bits);
  options.expected_row_count = kExpectedRowCount;
  options.allow_outliers = true;  // The embedding has checked the caller's own values.
  options.bits_per_dimension =
      std::min(2.0, static_cast<double>(bit_count) / static_cast<double>(dimension));
  options.threads = threads;
  const bool is_rotated = options.n_transforms == 1 && !embedding.is_reducing();
  Buffer<float> rotated(is_rotated ? sample.values.size() : 0);
  MatrixView<const float> training = sample.get_view();
  if (is_rotated) {
    const MatrixView<float> out{rotated.data(), sample.row_count, dimension};
    OrthoProjection(dimension, dimension, seed).transform(training, out, threads);
    training = out;
  }
  ByteWriter stored;
  mixture::write_mixture(stored, mixture::fit_mixture(mixture::Rows(training), options).parameters);
  const std::vector<float> bounds = compute_lower_bounds(embedding);
  bool is_nonnegative = !embedding.is_reducing();
  for (std::size_t i = 0; i < sample.row_count && is_nonnegative; ++i)
    is_nonnegative = !has_value_below({sample.get_view().row(i), dimension}, 1, bounds);
  QuantizerModel model(std::move(embedding), bytes_per_vector, std::move(stored.bytes),
                       (is_rotated ? kRotated : 0) | (is_nonnegative ? kNonnegative : 0));
  model.gains_.bits = 1;
  model.fit_codes();
  // The grid's steps would be too coarse for the norms of a projection, so its codes all escape.
  if (model.embedding_.is_reducing()) return model;

  // The grid spans the gains of nearly all training rows, in as few bits as that takes.
  const RowSample<float> measured(sample.get_view(), kGainSampleCount, seed);
  EmbeddedRows vectors;
  Embedding::make_identity(dimension).embed(measured.view(), 0, measured.view().rows,
                                            {.min_factor = 1}, vectors);
  const std::vector<std::uint16_t> clusters = model.analyze(vectors);
  Workspace workspace(bytes_per_vector, dimension);
  std::vector<double> levels;
  for (std::size_t i = 0; i < clusters.size(); ++i) {
    const RowCode& code = model.codes_[model.get_code_index(clusters[i], false)];
    levels.push_back(
        GainGrid::to_level(vectors.factors[i] * code.estimate_gain(vectors.get_row(i), workspace)));
  }
  std::ranges::sort(levels);
  // New rows lie further from the clusters than training rows do, and have gains of about 1.
  const int last_level =
      static_cast<int>(std::ceil(std::max(levels[levels.size() * 199 / 200], 0.0))) + 1;
  const int level_count =
      last_level - static_cast<int>(std::floor(std::min(levels[levels.size() / 30], 0.0))) + 1;
  model.gains_.bits = std::clamp(
      static_cast<int>(std::bit_width(static_cast<unsigned>(level_count))), 3, GainGrid::kMaxBits);
  const int spare_count = std::max(static_cast<int>(model.gains_.get_escape()) - level_count, 0);
  model.gains_.first_level =
      last_level + spare_count / 2 + 1 - static_cast<int>(model.gains_.get_escape());
  model.fit_codes();
  return model;
}

void QuantizerModel::write(ByteWriter& writer) const {
  writer.put(static_cast<std::uint32_t>(code_size_));
  writer.put(static_cast<std::uint8_t>(gains_.bits));
  if (!mixture_) {
    writer.put<std::uint64_t>(embedding_.get_feature_count());
    writer.put(embedding_.get_seed());
    return;
  }
  writer.put(static_cast<std::int16_t>(gains_.first_level));
  writer.put<std::uint8_t>((rotation_ ? kRotated : 0) | (lower_bounds_.empty() ? 0 : kNonnegative));
  embedding_.write(writer);
  writer.put_varint(stored_mixture_.size());
  writer.put_array(stored_mixture_.data(), stored_mixture_.size());
  for (const RowCode& code : codes_) code.write(writer);
}

QuantizerModel QuantizerModel::read(ByteReader& reader) {
  const std::size_t code_size = reader.get<std::uint32_t>();
  const int gain_bits = reader.get<std::uint8_t>();
  require_format(
      code_size > kScaleBytes && code_size <= kMaxCodeBytes && gain_bits <= GainGrid::kMaxBits,
      "the quantizer is corrupt: its code size or gain size is invalid");
  if (gain_bits == 0) {
    const std::size_t n_features = read_feature_count(reader);
    return {n_features, code_size, reader.get<std::uint64_t>()};
  }
  const GainGrid gains{gain_bits, reader.get<std::int16_t>()};
  const auto flags = reader.get<std::uint8_t>();
  Embedding embedding = Embedding::read(reader, false);
  QuantizerModel model(std::move(embedding), code_size,
                       reader.get_array<std::uint8_t>(reader.get_varint()), flags);
  model.gains_ = gains;
  const std::size_t dimension = model.embedding_.get_dimension();
  require_format(model.mixture_->n_features() == dimension && std::abs(gains.first_level) < 500 &&
                     flags <= (kRotated | kNonnegative) &&
                     std::cmp_less(model.cluster_bits_ + gain_bits + kScaleBits, 8 * code_size),
                 "the quantizer is corrupt: its mixture or gains do not fit its code");
  for (std::size_t i = 0; i < 2 * model.count_clusters(); ++i)
    model.codes_.push_back(RowCode::read(reader, dimension, model.count_row_bits(i % 2 == 1)));
  return model;
}

void QuantizerModel::transform(const Buckets<std::uint32_t>& buckets, Direction direction,
                               bool is_precise, const auto& load, const auto& store) const {
  // Rows are scaled to just fit the 16-bit product, or to exceed it.
  const float target_norm = kernels::kMaxShortRowNorm * (is_precise ? 2.0F : 0.99F);
  const auto& vector_kernels = kernels::active<kernels::VectorKernels>();
  const auto get_transform = [&](std::size_t cluster) -> const mixture::Transform& {
    return direction == Direction::forward ? mixture_->get_forward(cluster)
                                           : mixture_->get_inverse(cluster);
  };
  const std::size_t dimension = embedding_.get_dimension(),
                    stride = mixture::get_padded_length(dimension);
  const std::size_t batch_size = std::min(buckets.order.size(), mixture::Transform::kMaxRows);
  Buffer<float> inputs(batch_size * stride), outputs(batch_size * stride, 0.0F);
  Buffer<std::int32_t> scratch;
  float scales[mixture::Transform::kMaxRows];
  for (std::size_t first = 0, cluster = 0; first < buckets.order.size();) {
    while (buckets.starts[cluster + 1] <= first) ++cluster;
    const std::size_t count =
        std::min<std::size_t>(batch_size, buckets.starts[cluster + 1] - first);
    const std::span batch(&buckets.order[first], count);
    first += count;
    std::size_t depth = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::span<const float> values = load(batch[i]);
      scales[i] = vector_kernels.normalize(values.data(), mixture::get_padded_length(values.size()),
                                           target_norm, &inputs[i * stride], stride);
      depth = std::max(depth, values.size());
    }
    std::size_t next = cluster;
    while (first < buckets.order.size() && buckets.starts[next + 1] <= first) ++next;
    get_transform(cluster).apply(MatrixView<const float>{inputs.data(), count, depth, stride},
                                 {outputs.data(), count, dimension, stride}, kTransformScale,
                                 get_transform(next), scratch);
    for (std::size_t i = 0; i < count; ++i)
      store(batch[i], &outputs[i * stride], 1 / (kTransformScale * scales[i]));
  }
}

void QuantizerModel::transform_rows(std::span<const std::uint16_t> clusters, bool is_precise,
                                    MatrixView<float> rows, std::span<double> factors) const {
  transform(
      Buckets<std::uint32_t>(clusters, count_clusters()), Direction::forward, is_precise,
      [&](std::size_t i) { return std::span<const float>(rows.row(i), rows.cols); },
      [&](std::size_t i, const float* values, double factor) {
        std::copy_n(values, rows.cols, rows.row(i));
        factors[i] *= factor;
      });
}

void QuantizerModel::rotate(Direction direction, MatrixView<float> rows) const {
  if (!rotation_) return;
  Buffer<float> storage(rows.rows * rows.cols);
  const MatrixView<float> copy{storage.data(), rows.rows, rows.cols};
  for (std::size_t i = 0; i < rows.rows; ++i) std::copy_n(rows.row(i), rows.cols, copy.row(i));
  if (direction == Direction::forward) {
    rotation_->transform(MatrixView<const float>(copy), rows);
  } else {
    rotation_->adjoint(MatrixView<const float>(copy), rows);
  }
}

void QuantizerModel::rotate_to_axes(std::span<const std::uint16_t> clusters,
                                    MatrixView<float> vectors, std::span<double> factors) const {
  rotate(Direction::forward, vectors);
  transform_rows(clusters, true, vectors, factors);
}

void QuantizerModel::write_mean(std::size_t cluster, float* vector) const {
  std::copy_n(mixture_->get_mean(cluster), embedding_.get_dimension(), vector);
  rotate(Direction::inverse, {vector, 1, embedding_.get_dimension()});
}

std::vector<std::uint16_t> QuantizerModel::analyze(EmbeddedRows& vectors) const {
  const std::size_t count = vectors.factors.size(), dimension = embedding_.get_dimension();
  std::vector<std::uint16_t> clusters(count);
  if (!mixture_) return clusters;
  const MatrixView<float> rows{vectors.values.data(), count, dimension, vectors.stride};
  rotate(Direction::forward, rows);
  if (count_clusters() > 1) {
    Buffer<float> storage(count * dimension);
    const MatrixView<float> copy{storage.data(), count, dimension};
    for (std::size_t i = 0; i < count; ++i) {
      // Further out than this, only a row's direction decides its cluster.
      const auto factor = static_cast<float>(std::min(vectors.factors[i], 1e6));
      std::transform(rows.row(i), rows.row(i) + dimension, copy.row(i),
                     [=](float value) { return value * factor; });
    }
    mixture_->select_clusters(mixture::Rows(MatrixView<const float>(copy)), water_level_, clusters);
  }
  for (std::size_t i = 0; i < count; ++i) {
    const auto inverse = static_cast<float>(1 / vectors.factors[i]);
    std::transform(rows.row(i), rows.row(i) + dimension, mixture_->get_mean(clusters[i]),
                   rows.row(i), [=](float value, float mean) { return value - mean * inverse; });
  }
  transform_rows(clusters, is_fine(), rows, vectors.factors);
  return clusters;
}

void QuantizerModel::encode_row(const float* coefficients, double factor, std::size_t cluster,
                                bool is_escaped, Workspace& workspace, std::uint8_t* code) const {
  // Returns the scale of the values that it coded at `gain`: that of least squares, or, for a
  // projection, whose rows are compared more than decoded, one that keeps the norms in proportion.
  const auto encode_at = [&](bool with_escape, double gain) {
    const RowCode& row_code = codes_[get_code_index(cluster, with_escape)];
    const auto products =
        row_code.encode(coefficients, static_cast<float>(gain / factor), workspace);
    if (!embedding_.is_reducing()) return factor * products.dot / products.squared_norm;
    const double energy =
        compute_products(coefficients, coefficients, embedding_.get_dimension()).squared_norm;
    return factor * std::sqrt((1 - row_code.get_relative_error()) * energy / products.squared_norm);
  };
  const double gain =
      factor * codes_[get_code_index(cluster, false)].estimate_gain(coefficients, workspace);
  std::uint32_t gain_code =
      is_escaped || embedding_.is_reducing() ? gains_.get_escape() : gains_.encode(gain);
  if (gain_code != gains_.get_escape())
    gain_code = gains_.encode(encode_at(false, gains_.decode(gain_code)));
  is_escaped = gain_code == gains_.get_escape();
  const std::uint16_t scale =
      is_escaped ? encode_scale(encode_at(true, decode_scale(encode_scale(gain)))) : 0;

  std::uint8_t* const bytes = workspace.get_code();
  std::fill(bytes + ceil_div(codes_[get_code_index(cluster, is_escaped)].get_bit_count(), 8),
            bytes + code_size_, 0);
  BitAppender trailer(bytes, count_row_bits(is_escaped));
  if (is_escaped) trailer.append(scale, kScaleBits);
  if (mixture_)
    trailer.append(static_cast<std::uint32_t>(cluster) << gains_.bits | gain_code,
                   cluster_bits_ + gains_.bits);
  std::copy_n(bytes, code_size_, code);
}

void QuantizerModel::encode(EmbeddedRows& vectors, MatrixView<std::uint8_t> codes) const {
  std::vector<bool> is_negative(codes.rows);
  for (std::size_t i = 0; i < codes.rows; ++i)
    is_negative[i] = is_below_bounds(vectors.get_row(i), vectors.factors[i]);
  const std::vector<std::uint16_t> clusters = analyze(vectors);
  Workspace workspace(code_size_, embedding_.get_dimension());
  // Rows of one cluster share their tables and their branches.
  for (const std::uint32_t i : Buckets<std::uint32_t>(clusters, count_clusters() + 1).order)
    encode_row(vectors.get_row(i), vectors.factors[i], clusters[i], is_negative[i], workspace,
               codes.row(i));
}

CodeTrailers QuantizerModel::read_trailers(MatrixView<const std::uint8_t> codes) const {
  // All fields are within a code's last 8 bytes.
  const std::size_t size = std::min<std::size_t>(code_size_, 8),
                    first_bit = 8 * (code_size_ - size);
  std::uint8_t bytes[16] = {};
  CodeTrailers trailers{std::vector<CodeTrailer>(codes.rows), {}};
  std::vector<std::uint16_t> clusters(codes.rows);
  for (std::size_t i = 0; i < codes.rows; ++i) {
    std::copy_n(codes.row(i) + code_size_ - size, size, bytes);
    const std::uint32_t fields =
        read_bits(bytes, count_row_bits(false) - first_bit, cluster_bits_ + gains_.bits);
    const std::uint32_t gain_code = fields & gains_.get_escape();
    const bool is_escaped = gain_code == gains_.get_escape();
    if (mixture_) {
      clusters[i] = static_cast<std::uint16_t>((fields >> gains_.bits) %
                                               static_cast<std::uint32_t>(count_clusters()));
    }
    const float factor =
        is_escaped
            ? decode_scale(std::min<std::uint32_t>(
                  read_bits(bytes, count_row_bits(true) - first_bit, kScaleBits), kMaxScaleCode))
            : gains_.decode(gain_code);
    trailers.list[i] = {std::min(factor, kMaxFloat), clusters[i], is_escaped};
  }
  trailers.buckets = {clusters, std::max<std::size_t>(count_clusters(), 1)};
  return trailers;
}

std::span<const float> QuantizerModel::decode_coefficients(const std::uint8_t* code,
                                                           CodeTrailer trailer,
                                                           Workspace& workspace) const {
  const RowCode& row_code = codes_[get_code_index(trailer.cluster, trailer.is_escaped)];
  std::copy_n(code, code_size_, workspace.get_code());
  row_code.decode(workspace);
  return {workspace.get_values(), row_code.get_coefficient_count()};
}

void QuantizerModel::decode(MatrixView<const std::uint8_t> codes, MatrixView<float> vectors) const {
  const auto& vector_kernels = kernels::active<kernels::VectorKernels>();
  const CodeTrailers trailers = read_trailers(codes);
  Workspace workspace(code_size_, vectors.cols);
  const auto load = [&](std::size_t i) {
    return decode_coefficients(codes.row(i), trailers.list[i], workspace);
  };
  const auto store = [&](std::size_t i, const float* values, double factor) {
    const CodeTrailer trailer = trailers.list[i];
    vector_kernels.synthesize(
        values, vectors.cols,
        static_cast<float>(std::min<double>(factor * trailer.factor, kMaxFloat)),
        mixture_ ? mixture_->get_mean(trailer.cluster) : nullptr, vectors.row(i));
  };
  if (!mixture_) {
    for (std::size_t i = 0; i < codes.rows; ++i) store(i, load(i).data(), 1);
    return;
  }
  transform(trailers.buckets, Direction::inverse, is_fine(), load, store);
  rotate(Direction::inverse, vectors);
  for (std::size_t i = 0; i < codes.rows && is_clamping(); ++i) {
    if (!trailers.list[i].is_escaped)
      vector_kernels.raise(lower_bounds_.data(), vectors.cols, vectors.row(i));
  }
}

}  // namespace featpress::fixed
