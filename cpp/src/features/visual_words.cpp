#include "featpress/visual_words.hpp"

#include <algorithm>

#include "featpress/histogram_sketch.hpp"
#include "neighbors/kmeans.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace {

constexpr FrameKind kEnvelope{"FPVW", 1, "vocabulary"};

// 1 + 4 + 16 + ..., for the levels below `level`.
std::size_t cells_below(std::size_t level) { return ((std::size_t{1} << (2 * level)) - 1) / 3; }

void require_levels(std::size_t levels) {
  require(levels <= VisualWords::kMaxLevels, "levels must be at most ", VisualWords::kMaxLevels,
          ", got ", levels);
}

void require_finite_descriptors(const Vectors& descriptors) {
  if (const auto* floats = std::get_if<MatrixView<const float>>(&descriptors))
    require_finite("descriptors", *floats);
  if (const auto* doubles = std::get_if<MatrixView<const double>>(&descriptors))
    require_finite("descriptors", *doubles);
}

void require_positions(const Positions& positions, std::size_t count) {
  require(positions.xy.rows == count && positions.xy.cols >= 2,
          "a spatial pyramid needs x and y for each of the ", count, " descriptors, got shape (",
          positions.xy.rows, ", ", positions.xy.cols, ")");
  require(positions.width > 0 && positions.height > 0 && positions.width + positions.height < 1e300,
          "a spatial pyramid needs the image's width and height, got ", positions.width, " and ",
          positions.height);
  for (std::size_t row = 0; row < count; ++row) {
    const double x = positions.xy(row, 0);
    const double y = positions.xy(row, 1);
    // Detectors differ by up to a pixel on where an image begins.
    require(x >= -1 && x <= positions.width + 1 && y >= -1 && y <= positions.height + 1,
            "the position in row ", row, ", (", x, ", ", y, "), is outside an image ",
            positions.width, " wide and ", positions.height, " high");
  }
}

std::size_t part_of(double position, double length, std::size_t parts) {
  const auto count = static_cast<double>(parts);
  return static_cast<std::size_t>(std::clamp(position * count / length, 0.0, count - 1));
}

}  // namespace

VisualWords::VisualWords(MatrixView<const float> centers, std::size_t levels)
    : centers_(centers.rows * centers.cols), dimension_(centers.cols), levels_(levels) {
  require(!centers_.empty(), "centers must have a row and a column, got shape (", centers.rows,
          ", ", centers.cols, ")");
  require_levels(levels);
  require_finite("centers", centers);
  for (std::size_t word = 0; word < centers.rows; ++word) {
    std::copy_n(centers.row(word), dimension_, centers_.data() + word * dimension_);
  }
}

VisualWords VisualWords::fit(const Vectors& descriptors, std::size_t n_words,
                             const VisualWordsOptions& options, unsigned threads) {
  require(n_words >= 1, "n_words must be at least 1");
  require(count_of(descriptors) >= n_words, "fitting ", n_words,
          " words needs as many distinct descriptors, got ", count_of(descriptors));
  require(dimension_of(descriptors) >= 1, "descriptors must have at least one column");
  require_levels(options.levels);
  require_finite_descriptors(descriptors);
  const std::vector<float> centers =
      detail::kmeans(descriptors, n_words, options.seed, options.iterations, threads);
  return VisualWords({centers.data(), n_words, dimension_of(descriptors)}, options.levels);
}

std::size_t VisualWords::n_features() const { return n_words() * cells_below(levels_ + 1); }

void VisualWords::assign(const Vectors& descriptors, std::span<std::int64_t> words,
                         unsigned threads) const {
  require(dimension_of(descriptors) == dimension_, "descriptors must have ", dimension_,
          " columns, got ", dimension_of(descriptors));
  require(words.size() == count_of(descriptors), "words must have one place for each descriptor");
  std::vector<double> distances(words.size());
  try {
    nearest(descriptors, centers(), Metric::l2, {distances.data(), words.size(), 1},
            {words.data(), words.size(), 1}, threads);
  } catch (const std::invalid_argument&) {
    // The search finds NaN at no cost, but calls the descriptor a query.
    require_finite_descriptors(descriptors);
    throw;
  }
}

std::vector<std::int64_t> VisualWords::bins(const Vectors& descriptors, const Positions& positions,
                                            unsigned threads) const {
  const std::size_t count = count_of(descriptors);
  if (levels_ > 0 && count > 0) require_positions(positions, count);
  std::vector<std::int64_t> bins(count * (levels_ + 1));
  assign(descriptors, {bins.data(), count}, threads);
  for (std::size_t level = 1; level <= levels_; ++level) {
    const std::size_t side = std::size_t{1} << level;
    for (std::size_t row = 0; row < count; ++row) {
      const std::size_t cell = cells_below(level) +
                               side * part_of(positions.xy(row, 1), positions.height, side) +
                               part_of(positions.xy(row, 0), positions.width, side);
      bins[level * count + row] = bins[row] + static_cast<std::int64_t>(cell * n_words());
    }
  }
  return bins;
}

void VisualWords::histogram(const Vectors& descriptors, std::span<std::int64_t> out,
                            const Positions& positions, unsigned threads) const {
  require(out.size() == n_features(), "out must have ", n_features(), " places, got ", out.size());
  std::fill(out.begin(), out.end(), 0);
  for (const std::int64_t bin : bins(descriptors, positions, threads))
    ++out[static_cast<std::size_t>(bin)];
}

void VisualWords::project(const Vectors& descriptors, const OrthoProjection& projection,
                          std::span<float> out, const Positions& positions,
                          unsigned threads) const {
  require(projection.n_features() == n_features(), "the projection takes ", projection.n_features(),
          " features, but these words make ", n_features());
  require(out.size() == projection.n_components(), "out must have ", projection.n_components(),
          " places, got ", out.size());
  HistogramSketch sketch(projection);
  sketch.add(std::span<const std::int64_t>(bins(descriptors, positions, threads)));
  std::vector<double> value(out.size());
  sketch.value(value);
  std::copy(value.begin(), value.end(), out.begin());
}

std::vector<std::uint8_t> VisualWords::to_bytes() const {
  ByteWriter payload;
  payload.put_varint(n_words());
  payload.put_varint(dimension_);
  payload.put_varint(levels_);
  payload.put_array(centers_.data(), centers_.size());
  return write_frame(kEnvelope, payload);
}

VisualWords VisualWords::from_bytes(std::span<const std::uint8_t> bytes) {
  ByteReader reader = read_frame(kEnvelope, bytes);
  const std::uint64_t n_words = reader.get_varint();
  const std::uint64_t dimension = reader.get_varint();
  const std::uint64_t levels = reader.get_varint();
  require_format(dimension > 0 && n_words <= reader.remaining() / dimension,
                 "the vocabulary claims ", n_words, " words of ", dimension,
                 " dimensions, which its bytes do not hold");
  const std::vector<float> centers = reader.get_array<float>(n_words * dimension);
  reader.require_end();
  try {
    return VisualWords({centers.data(), n_words, dimension}, levels);
  } catch (const std::invalid_argument& error) {
    fail<FormatError>("the vocabulary is corrupt: ", error.what());
  }
}

}  // namespace featpress
