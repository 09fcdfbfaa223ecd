// Householder reduction to tridiagonal form, then implicit QL with Wilkinson shifts. Where
// only leading eigenvectors are needed, they come from inverse iteration instead of QL's rotations.

#include "linalg/decompositions.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/buffer.hpp"
#include "base/random.hpp"
#include "kernels/spectral.hpp"
#include "linalg/householder.hpp"
#include "linalg/product.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using kernels::PlaneRotation;
using kernels::SpectralKernels;

// The matrix is scaled to a largest entry near 1, so these thresholds need no further scale.
constexpr double kNegligible = std::numeric_limits<double>::epsilon() / 2;
constexpr double kUnderflowing = 1e-280;

// A square matrix in the kernels' layout of column panels.
class Panels {
 public:
  Panels(std::size_t n, std::size_t width)
      : n_(n), width_(width), count_(ceil_div(n, width)), values_(count_ * n * width) {}

  std::size_t count() const { return count_; }
  std::size_t width() const { return width_; }
  std::size_t padded_columns() const { return count_ * width_; }
  double* panel(std::size_t index) { return values_.data() + index * n_ * width_; }
  void clear() { std::fill_n(values_.data(), count_ * n_ * width_, 0.0); }

  // Both copy whole panels, up to the one that holds column `columns - 1`.
  void read_row(std::size_t row, std::size_t columns, double* out) {
    for (std::size_t p = 0; p * width_ < columns; ++p) {
      std::copy_n(panel(p) + row * width_, width_, out + p * width_);
    }
  }
  void write_row(std::size_t row, std::size_t columns, const double* values) {
    for (std::size_t p = 0; p * width_ < columns; ++p) {
      std::copy_n(values + p * width_, width_, panel(p) + row * width_);
    }
  }

 private:
  std::size_t n_, width_, count_;
  Buffer<double> values_;
};

// Turns x (size) into v such that (I - v v^T) x is zero but for its last value, which is returned.
double make_reflector(double* x, std::size_t size) {
  const double last = x[size - 1];
  const double others = dot(x, x, size - 1);
  if (others < kUnderflowing) {
    std::fill_n(x, size, 0.0);
    return last;
  }
  const double length = std::copysign(std::sqrt(others + last * last), last);
  x[size - 1] += length;
  const double scale = 1 / std::sqrt(length * x[size - 1]);
  for (std::size_t i = 0; i < size; ++i) x[i] *= scale;
  return -length;
}

// Writes the unit eigenvector of a tridiagonal matrix whose eigenvalue is nearest to `shift`.
void run_inverse_iteration(std::span<const double> diagonal, std::span<const double> below,
                           double shift, std::uint64_t seed, float* out) {
  constexpr int kIterations = 3;
  const std::size_t n = diagonal.size();
  std::vector<double> inverse_pivots(n), multipliers(n), x(n);
  const Random random(seed);
  for (std::size_t i = 0; i < n; ++i) {
    const double pivot = diagonal[i] - shift - (i ? multipliers[i - 1] * below[i - 1] : 0);
    inverse_pivots[i] = 1 / std::copysign(std::max(std::abs(pivot), kNegligible), pivot);
    multipliers[i] = below[i] * inverse_pivots[i];
    x[i] = random.uniform(i) - 0.5;
  }
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    for (std::size_t i = 1; i < n; ++i) x[i] -= multipliers[i - 1] * x[i - 1];
    x[n - 1] *= inverse_pivots[n - 1];
    for (std::size_t i = n - 1; i-- > 0;)
      x[i] = x[i] * inverse_pivots[i] - multipliers[i] * x[i + 1];
    const double scale = 1 / std::sqrt(dot(x.data(), x.data(), n));
    for (double& value : x) value *= scale;
  }
  std::ranges::copy(x, out);
}

class Eigensolver {
 public:
  explicit Eigensolver(std::size_t n)
      : n_(n),
        work_(n, kernels_.panel_width),
        diagonal_(n),
        below_(n),
        rotations_(kSweepsPerPass * n) {}

  void solve(MatrixView<const double> matrix, std::span<double> values, MatrixView<float> vectors) {
    const int exponent = load(matrix);
    reduce_to_tridiagonal();
    accumulate_reflectors();
    for (std::size_t first = 0; first < n_; ++first) converge(first);
    apply_sweeps();

    std::vector<std::size_t> order(n_);
    std::iota(order.begin(), order.end(), std::size_t{0});
    std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return diagonal_[i]; });
    std::vector<double> row(work_.padded_columns());
    for (std::size_t k = 0; k < n_; ++k) {
      values[k] = std::ldexp(diagonal_[order[k]], exponent);
      work_.read_row(order[k], n_, row.data());
      double lowest = 0, highest = 0;
      for (const double value : row) {
        lowest = std::min(lowest, value);
        highest = std::max(highest, value);
      }
      const double sign = highest >= -lowest ? 1 : -1;
      float* out = vectors.row(k);
      for (std::size_t j = 0; j < n_; ++j) out[j] = static_cast<float>(sign * row[j]);
    }
  }

  Buffer<float> solve_leading(
      MatrixView<const double> matrix,
      const std::function<std::size_t(std::span<const double>)>& choose_count, unsigned threads) {
    const int exponent = load(matrix);
    reduce_to_tridiagonal();
    work_ = Panels(0, kernels_.panel_width);  // With no panels, the rotations are discarded.
    const std::vector<double> diagonal = diagonal_, below = below_;
    for (std::size_t first = 0; first < n_; ++first) converge(first);
    std::ranges::sort(diagonal_, std::greater{});
    std::vector<double> values = diagonal_;
    for (double& value : values) value = std::ldexp(value, exponent);

    Buffer<float> storage(choose_count(values) * n_);
    const MatrixView<float> vectors{storage.data(), storage.size() / n_, n_};
    // This offset gives equal eigenvalues equal weights, so that their vectors are independent.
    const double offset = 1e-13 * std::max(diagonal_[0], -diagonal_[n_ - 1]);
    parallel_for(vectors.rows, 64, threads, [&](std::size_t begin, std::size_t end) {
      for (std::size_t k = begin; k < end; ++k)
        run_inverse_iteration(diagonal, below, diagonal_[k] + offset, k, vectors.row(k));
    });
    if (vectors.rows > 0) apply_reflectors(vectors, threads);
    return storage;
  }

 private:
  struct Sweep {
    std::size_t last, count;
  };

  // Copies the matrix, divided by 2 to the returned power.
  int load(MatrixView<const double> matrix) {
    double largest = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t j = 0; j <= i; ++j) largest = std::max(largest, std::abs(matrix.row(i)[j]));
    }
    const int exponent = largest > 0 ? std::clamp(std::ilogb(largest), -1000, 1000) : 0;
    const double scale = std::ldexp(1.0, -exponent);
    std::vector<double> row(work_.padded_columns());
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t j = 0; j < i; ++j) row[j] = scale * matrix.row(i)[j];
      for (std::size_t j = i; j < n_; ++j) row[j] = scale * matrix.row(j)[i];
      work_.write_row(i, n_, row.data());
    }
    return exponent;
  }

  // Fills diagonal_ and below_ with T, and reflectors_ with the factors of Q, where A = Q T Q^T.
  // Step k clears row k. Its rank-two update is deferred to share a pass with step k - 1's product.
  void reduce_to_tridiagonal() {
    const std::size_t stride = reflector_stride_;
    reflectors_.assign((n_ + 3) * stride, 0.0);
    double* const reflectors = reflectors_.data();
    const double* v = reflectors + n_ * stride;
    double* w = reflectors + (n_ + 1) * stride;
    double* product = reflectors + (n_ + 2) * stride;

    for (std::size_t k = n_; k-- > 0;) {
      double* const next = reflectors + k * stride;
      work_.read_row(k, k + 1, next);
      const double v_k = v[k], w_k = w[k];
      for (std::size_t j = 0; j <= k; ++j) next[j] -= v_k * w[j] + w_k * v[j];
      diagonal_[k] = next[k];
      if (k == 0) break;
      std::fill(next + k, next + stride, 0.0);
      below_[k - 1] = make_reflector(next, k);

      kernels_.update_and_multiply(work_.panel(0), n_, k, v, w, next, product);
      const double half_overlap = dot(next, product, k) / 2;
      for (std::size_t j = 0; j < k; ++j) w[j] = product[j] - half_overlap * next[j];
      std::fill(w + k, w + stride, 0.0);
      v = next;
      if (k % kPollPeriod == 0) poll_interrupt();
    }
  }

  // Multiplies `rows` by Q^T from the right.
  void apply_reflectors(MatrixView<float> rows, unsigned threads) const {
    Buffer<float> block(BlockReflector::kBlockSize * n_);
    for (std::size_t first = 2; first < n_; first += BlockReflector::kBlockSize) {
      const std::size_t end = std::min(n_, first + BlockReflector::kBlockSize);
      const MatrixView<float> vectors{block.data(), end - first, end - 1};
      for (std::size_t k = first; k < end; ++k)
        std::copy_n(&reflectors_[k * reflector_stride_], vectors.cols, vectors.row(k - first));
      BlockReflector(vectors, BlockReflector::Order::first_to_last).apply(rows, threads);
    }
  }

  // Replaces work_ by Q^T.
  void accumulate_reflectors() {
    work_.clear();
    for (std::size_t p = 0; p < work_.count(); ++p) {
      const std::size_t width = work_.width(), first = p * width;
      for (std::size_t i = first; i < std::min(n_, first + width); ++i) {
        work_.panel(p)[i * width + i - first] = 1;
      }
      kernels_.reflect(work_.panel(p), n_, reflectors_.data(), reflector_stride_);
      if (n_ > kPollPeriod) poll_interrupt();
    }
  }

  // An eigenvalue can be n times the largest entry, and a shift cannot resolve less than its ulp.
  bool is_negligible(std::size_t i) const {
    const double magnitude = std::abs(diagonal_[i]) + std::abs(diagonal_[i + 1]);
    return !(std::abs(below_[i]) > kNegligible * std::max(1.0, magnitude));
  }

  // Sweeps until diagonal_[first] is an eigenvalue.
  void converge(std::size_t first) {
    for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
      std::size_t last = first;
      while (last + 1 < n_ && !is_negligible(last)) ++last;
      if (last == first) return;
      sweep(first, last);
      if (sweeps_.size() == kSweepsPerPass) apply_sweeps();
    }
    throw std::invalid_argument("the matrix has no eigenvalues: it contains NaN or infinity");
  }

  // One implicit QL step on rows first..last of T, whose rotations are recorded for later.
  void sweep(std::size_t first, std::size_t last) {
    double* const d = diagonal_.data();
    double* const e = below_.data();
    const double gap = (d[first + 1] - d[first]) / (2 * e[first]);
    const double shift = d[first] - e[first] / (gap + std::copysign(std::sqrt(gap * gap + 1), gap));

    PlaneRotation* const rotations = rotations_.data() + recorded_;
    double sine = 1, cosine = 1, moved = 0, pivot = d[last] - shift;
    std::size_t i = last;
    for (; i > first; --i) {
      const double bulge = sine * e[i - 1], coupling = cosine * e[i - 1];
      const double squared = bulge * bulge + pivot * pivot;
      if (squared < kUnderflowing) break;
      // Each rotation waits for the one before. Dividing by the square rather than by its root
      // lets the two slow operations run side by side.
      const double inverse = 1 / squared, length = std::sqrt(squared);
      const double lower = d[i] - moved;
      const double mix = (d[i - 1] - lower) * bulge + 2 * pivot * coupling;
      sine = (bulge * inverse) * length;
      cosine = (pivot * inverse) * length;
      moved = (bulge * inverse) * mix;
      pivot = (pivot * inverse) * mix - coupling;
      e[i] = length;
      d[i] = lower + moved;
      rotations[last - i] = {cosine, sine};
    }
    d[i] -= moved;
    e[i] = i == first ? pivot : 0;
    e[last] = 0;
    sweeps_.push_back({last, last - i});
    recorded_ += last - i;
  }

  // Many sweeps visit one panel while it is in cache.
  void apply_sweeps() {
    for (std::size_t p = 0; p < work_.count(); ++p) {
      const PlaneRotation* rotations = rotations_.data();
      for (const auto [last, count] : sweeps_) {
        kernels_.rotate(work_.panel(p), last, rotations, count);
        rotations += count;
      }
    }
    sweeps_.clear();
    recorded_ = 0;
    if (n_ > kPollPeriod) poll_interrupt();
  }

  static constexpr int kMaxIterations = 100;  // Convergence is cubic: two or three is usual.
  static constexpr std::size_t kSweepsPerPass = 16;
  static constexpr std::size_t kPollPeriod = 256;

  const SpectralKernels& kernels_ = kernels::active<SpectralKernels>();
  std::size_t n_;
  Panels work_;
  std::size_t reflector_stride_ = work_.padded_columns();
  Buffer<double> reflectors_;
  std::vector<double> diagonal_, below_;
  Buffer<PlaneRotation> rotations_;
  std::size_t recorded_ = 0;
  std::vector<Sweep> sweeps_;
};

}  // namespace

void symmetric_eigen(MatrixView<const double> matrix, std::span<double> values,
                     MatrixView<float> vectors) {
  if (matrix.rows > 0) Eigensolver(matrix.rows).solve(matrix, values, vectors);
}

Buffer<float> compute_leading_eigenvectors(
    MatrixView<const double> matrix,
    const std::function<std::size_t(std::span<const double>)>& choose_count, unsigned threads) {
  return Eigensolver(matrix.rows).solve_leading(matrix, choose_count, threads);
}

}  // namespace featpress
