#include "neighbors/kmeans.hpp"

#include <algorithm>
#include <numeric>

#include "base/random.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/neighbors.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress::detail {
namespace {

// More rows than this for each center barely move it.
constexpr std::size_t kRowsPerCenter = 256;
constexpr std::size_t kMinSampleSize = 65'536;
// Seeds drawn between two passes over the rows.
constexpr std::size_t kSeedBatch = 256;

// The sampler uses stream 0.
constexpr std::uint64_t kSeedingStream = 1;

// Each row's nearest center and its squared distance.
struct Assignment {
  explicit Assignment(std::size_t count) : distances(count), centers(count) {}

  void read(const NeighborSearch& search) {
    search.result({distances.data(), distances.size(), 1}, {centers.data(), centers.size(), 1});
  }

  std::vector<double> distances;
  std::vector<std::int64_t> centers;
};

// k-means++ draws each seed in proportion to the squared distance from the seeds so far. Drawing
// by stale distances, and rejecting in proportion to how much they have since shrunk, gives the
// same law with a pass over the rows for each batch of seeds instead of for each seed.
// Returns fewer than k seeds if there are fewer distinct rows.
template <class T>
std::vector<float> choose_seeds(MatrixView<const T> rows, std::size_t k, const Random& random,
                                unsigned threads) {
  const auto& exact = kernels::active<kernels::NeighborKernels>().float32;
  const std::size_t dimension = rows.cols;
  const T* first = rows.row(random.below(0, rows.rows));
  std::vector<float> seeds(first, first + dimension);
  const auto n_seeds = [&] { return seeds.size() / dimension; };

  NeighborSearch search(rows, 1);
  Assignment nearest(rows.rows);
  std::vector<double> cumulative(rows.rows);
  std::vector<double> candidate(dimension);
  std::uint64_t counter = 1;
  for (std::size_t searched = 0; n_seeds() < k;) {
    search.add(
        MatrixView<const float>{seeds.data(), n_seeds(), dimension}.slice(searched, n_seeds()),
        threads);
    searched = n_seeds();
    nearest.read(search);
    std::partial_sum(nearest.distances.begin(), nearest.distances.end(), cumulative.begin());
    if (cumulative.back() == 0) break;
    for (std::size_t draw = 0; draw < kSeedBatch && n_seeds() < k; ++draw) {
      const double point = random.uniform(counter++) * cumulative.back();
      const auto row = static_cast<std::size_t>(
          std::lower_bound(cumulative.begin(), cumulative.end(), point) - cumulative.begin());
      std::copy_n(rows.row(row), dimension, candidate.data());
      const double needed = random.uniform(counter++) * nearest.distances[row];
      std::size_t seed = searched;
      while (seed < n_seeds() &&
             exact.squared_distance(candidate.data(), &seeds[seed * dimension], dimension) > needed)
        ++seed;
      if (seed == n_seeds()) seeds.insert(seeds.end(), rows.row(row), rows.row(row) + dimension);
    }
  }
  return seeds;
}

// Moves each center to the mean of its rows. One that has none takes the worst served row.
template <class T>
void move_centers(MatrixView<const T> rows, Assignment& nearest, MatrixView<float> centers) {
  const std::size_t dimension = rows.cols;
  std::vector<double> sums(centers.rows * dimension);
  std::vector<std::size_t> counts(centers.rows);
  for (std::size_t row = 0; row < rows.rows; ++row) {
    const auto center = static_cast<std::size_t>(nearest.centers[row]);
    ++counts[center];
    double* __restrict sum = sums.data() + center * dimension;
    const T* __restrict values = rows.row(row);
    for (std::size_t i = 0; i < dimension; ++i) sum[i] += values[i];
  }
  for (std::size_t center = 0; center < centers.rows; ++center) {
    if (counts[center] == 0) {
      const auto worst = std::max_element(nearest.distances.begin(), nearest.distances.end());
      std::copy_n(rows.row(static_cast<std::size_t>(worst - nearest.distances.begin())), dimension,
                  centers.row(center));
      *worst = 0;
      continue;
    }
    for (std::size_t i = 0; i < dimension; ++i) {
      centers(center, i) =
          static_cast<float>(sums[center * dimension + i] / static_cast<double>(counts[center]));
    }
  }
}

template <class T>
void run_lloyd(MatrixView<const T> rows, MatrixView<float> centers, std::size_t iterations,
               unsigned threads) {
  Assignment nearest(rows.rows);
  std::vector<std::int64_t> previous;
  for (std::size_t iteration = 0; iteration < iterations; ++iteration) {
    NeighborSearch search(rows, 1);
    search.add(MatrixView<const float>(centers), threads);
    nearest.read(search);
    if (nearest.centers == previous) return;
    previous = nearest.centers;
    move_centers(rows, nearest, centers);
  }
}

template <class T>
std::vector<float> cluster(MatrixView<const T> all_rows, std::size_t k, std::uint64_t seed,
                           std::size_t iterations, unsigned threads) {
  const RowSample<T> sample(all_rows, std::max(kRowsPerCenter * k, kMinSampleSize), seed);
  MatrixView<const T> rows = sample.view();
  std::vector<float> centers = choose_seeds(rows, k, Random(seed, kSeedingStream), threads);
  if (centers.size() < k * rows.cols && rows.rows < all_rows.rows) {
    // The sample may have missed rare rows.
    rows = all_rows;
    centers = choose_seeds(rows, k, Random(seed, kSeedingStream), threads);
  }
  require(centers.size() == k * rows.cols, "fitting ", k,
          " words needs as many distinct descriptors, got ", centers.size() / rows.cols);
  run_lloyd(rows, {centers.data(), k, rows.cols}, iterations, threads);
  return centers;
}

}  // namespace

std::vector<float> kmeans(const Vectors& rows, std::size_t k, std::uint64_t seed,
                          std::size_t iterations, unsigned threads) {
  return std::visit(
      [&]<class T>(MatrixView<const T> view) {
        if constexpr (std::is_same_v<T, double>) {
          // Rows that float32 centers cannot tell apart must not count as distinct.
          std::vector<float> narrow(view.rows * view.cols);
          for (std::size_t row = 0; row < view.rows; ++row)
            std::copy_n(view.row(row), view.cols, &narrow[row * view.cols]);
          const MatrixView<const float> narrowed{narrow.data(), view.rows, view.cols};
          require_finite("descriptors as float32", narrowed);
          return cluster(narrowed, k, seed, iterations, threads);
        } else {
          return cluster(view, k, seed, iterations, threads);
        }
      },
      rows);
}

}  // namespace featpress::detail
