#include "kernels/dispatch.hpp"
#include "neighbors/prefilter_rows.hpp"
#include "testing.hpp"

namespace featpress::detail {
namespace {

using namespace testing;
using kernels::kNeighborTile;
using kernels::NeighborKernels;

TEST_CASE_TEMPLATE("exact distances and conversions", T, std::uint8_t, float, double) {
  for_each_set_and_length([](std::size_t n) {
    const auto query = make_random<double>(n, 0);
    const auto center = make_random<float>(n, 1);
    const auto row = make_random<T>(n, 2, 0, 256);
    const auto& calls = element_kernels(kernels::active<NeighborKernels>(), row.data());
    double squared_distance = 0, dot = 0, squared_norm = 0;
    std::vector<double> expected_shifted(n), widened(n);
    for (std::size_t i = 0; i < n; ++i) {
      squared_distance += std::pow(query[i] - row[i], 2);
      dot += query[i] * row[i];
      squared_norm += std::pow(row[i], 2);
      expected_shifted[i] = (row[i] - double{center[i]}) / 256;
    }
    CHECK(std::abs(calls.squared_distance(query.data(), row.data(), n) - squared_distance) < 1e-7);
    CHECK(std::abs(calls.dot(query.data(), row.data(), n) - dot) < 1e-10);
    CHECK(std::abs(calls.squared_norm(row.data(), n) - squared_norm) < 1e-7);

    std::vector<float> shifted(n);
    calls.shift(row.data(), center.data(), 1.0 / 256, n, shifted.data());
    calls.widen(row.data(), n, widened.data());
    CHECK(compute_max_error(shifted, expected_shifted) < 1e-6);
    CHECK(compute_max_error(widened, row) == 0);
  });
}

/// Scores `rows` against its own first `query_count` rows by inner product.
void check_scores(const kernels::Prefilter& prefilter, MatrixView<const float> rows,
                  std::size_t query_count) {
  const auto& table = kernels::active<NeighborKernels>();
  const PrefilterRows encoded_rows(table, prefilter, Metric::ip, rows, 1);
  const PrefilterEncoder& encoder = encoded_rows.encoder();
  const std::size_t width = table.panel_width, word_count = encoder.n_words();
  Buffer<std::int32_t> panel(word_count * width, 0), words(encoder.padded_words());
  std::vector<float> scales(width), scratch = encoder.make_scratch();
  std::vector<double> slacks;
  for (std::size_t query = 0; query < query_count; ++query) {
    const auto encoding = encoder.encode(rows, query, false, scratch, words.data());
    for (std::size_t w = 0; w < word_count; ++w) panel[w * width + query] = words[w];
    scales[query] = encoding.scale;
    const Extent extent = Extent::from_squares(encoding.squared_norm, encoding.squared_error);
    slacks.push_back(encoder.slack(extent, encoded_rows.extent(0)));
    CHECK(slacks.back() < 0.1 * extent.norm * encoded_rows.extent(0).norm);
  }

  const kernels::RowBlock block = encoded_rows.block(0);
  Buffer<float> scores(block.n_tiles * kNeighborTile * width), minima(block.n_tiles * width);
  prefilter.score({panel.data(), scales.data(), word_count, query_count}, block, scores.data(),
                  minima.data());
  for (std::size_t query = 0; query < query_count; ++query) {
    std::vector<float> expected_minima(block.n_tiles, std::numeric_limits<float>::infinity());
    for (std::size_t row = 0; row < rows.rows; ++row) {
      double dot = 0;
      for (std::size_t j = 0; j < rows.cols; ++j) dot += double{rows(query, j)} * rows(row, j);
      const float score = scores[row * width + query];
      CHECK(std::abs(score + dot) <= slacks[query]);
      expected_minima[row / kNeighborTile] = std::min(expected_minima[row / kNeighborTile], score);
    }
    for (std::size_t tile = 0; tile < block.n_tiles; ++tile)
      CHECK(minima[tile * width + query] == expected_minima[tile]);
  }
}

TEST_CASE("every prefilter's scores are within its error bound") {
  for_each_instruction_set([] {
    constexpr std::size_t kRows = 67;
    const auto& table = kernels::active<NeighborKernels>();
    for (const std::size_t n : {1, 7, 33, 128, 131, 300, 1001}) {
      // Constant rows maximize the sums, and one-hot rows the products.
      auto values = make_random<float>(kRows * n, n);
      std::fill_n(values.begin(), n, 1.0f);
      std::fill_n(values.begin() + n, n, -1.0f);
      std::fill_n(values.begin() + 2 * n, n, 0.0f);
      values[2 * n] = values[2 * n + ceil_div(n, 4) % n] = 3;
      for (std::size_t index = 0; index < table.prefilter_count; ++index) {
        INFO("n = ", n, ", prefilter ", index);
        for (const std::size_t query_count : {std::size_t{3}, table.panel_width})
          check_scores(table.prefilters[index], {values.data(), kRows, n}, query_count);
      }
    }
  });
}

TEST_CASE("lower_limits finds the rank-th minimum and collect lists the scores up to it") {
  for_each_set_and_length([](std::size_t tile_count) {
    const auto& table = kernels::active<NeighborKernels>();
    const std::size_t width = table.panel_width;
    const auto scores = make_random<float>(tile_count * kNeighborTile * width, tile_count);
    std::vector<float> minima(tile_count * width, 1);
    for (std::size_t i = 0; i < scores.size(); ++i) {
      float& minimum = minima[i / width / kNeighborTile * width + i % width];
      minimum = std::min(minimum, scores[i]);
    }
    for (const std::size_t rank : {1, 2, 5}) {
      std::vector<float> limits(width, 0.5f);
      table.lower_limits(minima.data(), tile_count, rank, limits.data());
      for (std::size_t query = 0; query < width; ++query) {
        std::vector<float> sorted(rank, 0.5f);
        for (std::size_t i = query; i < minima.size(); i += width) sorted.push_back(minima[i]);
        std::ranges::sort(sorted);
        CHECK(limits[query] == sorted[rank - 1]);
      }
      std::vector<std::uint32_t> expected, positions(scores.size());
      for (std::uint32_t i = 0; i < scores.size(); ++i) {
        if (scores[i] <= limits[i % width]) expected.push_back(i);
      }
      positions.resize(
          table.collect(scores.data(), minima.data(), tile_count, limits.data(), positions.data()));
      CHECK(positions == expected);
    }
  });
}

TEST_CASE("nearest stays exact while tight clusters force ever more precise prefilters") {
  constexpr std::size_t kRows = 1500, kQueries = 300, kFeatures = 140, kNeighbors = 3;
  const auto centers = make_random<float>(4 * kFeatures, 0);
  for (const double spread : {1.0, 1e-2, 1e-5}) {
    CAPTURE(spread);
    auto values = make_random<float>((kRows + kQueries) * kFeatures, 1, -spread, spread);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += centers[i % centers.size()];
    const MatrixView<const float> rows{values.data(), kRows, kFeatures},
        queries{rows.row(kRows), kQueries, kFeatures};
    std::vector<double> expected;
    for (std::size_t query = 0; query < kQueries; ++query) {
      std::vector<double> all(kRows);
      for (std::size_t row = 0; row < kRows; ++row) {
        for (std::size_t j = 0; j < kFeatures; ++j) {
          const double difference = double{queries(query, j)} - rows(row, j);
          all[row] += difference * difference;
        }
      }
      std::ranges::sort(all);
      expected.insert(expected.end(), all.begin(), all.begin() + kNeighbors);
    }
    for_each_instruction_set([&] {
      std::vector<double> distances(expected.size());
      std::vector<std::int64_t> indices(expected.size());
      nearest(queries, rows, Metric::l2, {distances.data(), kQueries, kNeighbors},
              {indices.data(), kQueries, kNeighbors}, 2);
      CHECK(compute_max_error(distances, expected) < 1e-12 * expected[0]);
    });
  }
}

}  // namespace
}  // namespace featpress::detail
