#include "featpress/histogram_sketch.hpp"

#include <algorithm>
#include <utility>

#include "projection/events.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace {

constexpr FrameKind kEnvelope{"FPHS", 1, "sketch"};

std::string describe(const OrthoProjection& projection) {
  return concat(projection.n_features(), " to ", projection.n_components(), " with seed ",
                projection.seed(), " and method ",
                projection.method() == ProjectionMethod::fast ? "'fast'" : "'haar'");
}

}  // namespace

HistogramSketch::HistogramSketch(OrthoProjection projection)
    : projection_(std::move(projection)), lines_(projection_.operators_->n_totals / 8) {}

template <class Bin>
void HistogramSketch::add_events(std::span<const Bin> bins, std::span<const double> weights) {
  projection::add_events(*projection_.operators_, projection_.n_features(), bins, weights,
                         totals().data());
}

void HistogramSketch::add(std::span<const std::uint8_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add(std::span<const std::uint16_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add(std::span<const std::uint32_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add(std::span<const std::uint64_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add(std::span<const std::int32_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add(std::span<const std::int64_t> bins, std::span<const double> weights) {
  add_events(bins, weights);
}

void HistogramSketch::add_counts(std::size_t first_bin, std::span<const double> counts) {
  const std::size_t n_features = projection_.n_features();
  require(first_bin <= n_features && counts.size() <= n_features - first_bin, counts.size(),
          " counts from bin ", first_bin, " reach outside [0, ", n_features, ")");
  require(projection::entry_calls<double>().all_finite({counts.data(), 1, counts.size()}),
          "counts holds NaN or infinity");
  projection_.operators_->in_double->add_run(first_bin, counts, totals().data());
}

void HistogramSketch::value(std::span<double> out) const {
  const MatrixView<double> row{out.data(), 1, out.size()};
  require_shape("the output", row, 1, projection_.n_components());
  projection_.operators_->in_double->finish({totals().data(), 1, totals().size()}, row);
  for (std::size_t i = 0; i < restored_.size(); ++i) out[i] += restored_[i];
  require(projection::entry_calls<double>().all_finite(row),
          "the sketch's weights add up to more than float64 can hold");
}

void HistogramSketch::clear() {
  std::ranges::fill(totals(), 0.0);
  restored_.clear();
}

HistogramSketch& HistogramSketch::operator+=(const HistogramSketch& other) {
  if (projection_ != other.projection_) {
    fail("sketches of different projections cannot be added: ", describe(projection_), ", and ",
         describe(other.projection_));
  }
  restored_.resize(std::max(restored_.size(), other.restored_.size()));
  for (std::size_t i = 0; i < other.restored_.size(); ++i) restored_[i] += other.restored_[i];
  for (std::size_t i = 0; i < totals().size(); ++i) totals()[i] += other.totals()[i];
  return *this;
}

std::vector<std::uint8_t> HistogramSketch::to_bytes() const {
  std::vector<double> components(projection_.n_components());
  value(components);
  ByteWriter writer;
  writer.put<std::uint64_t>(projection_.n_features());
  writer.put<std::uint64_t>(projection_.n_components());
  writer.put(projection_.seed());
  writer.put(static_cast<std::uint8_t>(projection_.method()));
  writer.put_array(components.data(), components.size());
  return write_frame(kEnvelope, writer);
}

HistogramSketch HistogramSketch::from_bytes(std::span<const std::uint8_t> bytes) {
  ByteReader reader = read_frame(kEnvelope, bytes);
  const auto n_features = reader.get<std::uint64_t>();
  const auto n_components = reader.get<std::uint64_t>();
  const auto seed = reader.get<std::uint64_t>();
  const auto method = static_cast<ProjectionMethod>(reader.get<std::uint8_t>());
  auto components = reader.get_array<double>(n_components);
  reader.require_end();
  require_format(method <= ProjectionMethod::haar, "the sketch names an unknown method");
  require_format(1 <= n_components && n_components <= OrthoProjection::kMaxComponents &&
                     n_components <= n_features && n_features <= OrthoProjection::kMaxFeatures,
                 "the sketch has an impossible shape: ", n_features, " to ", n_components);
  require_format(projection::entry_calls<double>().all_finite({components.data(), 1, n_components}),
                 "the sketch holds NaN or infinity");
  HistogramSketch sketch(OrthoProjection(n_features, n_components, seed, method));
  sketch.restored_ = std::move(components);
  return sketch;
}

}  // namespace featpress
