// The fast method: fold the bins onto a few times n_components totals where they are many, rotate
// the totals and sample them. Both stages have orthonormal rows, so their product does.
// docs/formats/projection.md defines the matrix, which must never change.
#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/fold.hpp"
#include "projection/operator.hpp"
#include "projection/rotation_plan.hpp"
#include "support/memory.hpp"

namespace featpress::projection {
namespace {

using kernels::kGroup;
using kernels::kPiece;

/// Rotates and samples rows of totals, after scaling each total if there are scales.
template <class T>
class Rotator {
 public:
  explicit Rotator(std::shared_ptr<const RotationPlan> plan, Buffer<T> scales = {})
      : plan_(std::move(plan)), rotation_(plan_->view()), scales_(std::move(scales)) {}

  std::size_t length() const { return rotation_.length; }

  bool forward(MatrixView<const T> totals, MatrixView<T> y) const {
    return run(rotation_calls<T>().forward, totals, y, rotation_calls<T>().tile_row_multiple);
  }
  bool adjoint(MatrixView<const T> y, MatrixView<T> totals) const {
    return run(rotation_calls<T>().adjoint, y, totals, 1);
  }

 private:
  bool run(auto kernel, MatrixView<const T> from, MatrixView<T> to,
           std::size_t row_multiple) const {
    const std::size_t stride = round_up(length(), kPiece);
    const std::size_t rows = tile_rows<T>(from.rows, stride, row_multiple);
    Scratch<T> tile(rows * stride);
    return kernel(rotation_, scales_.empty() ? nullptr : scales_.data(), from, to,
                  {tile.data(), rows, stride});
  }

  std::shared_ptr<const RotationPlan> plan_;
  kernels::Rotation rotation_;
  Buffer<T> scales_;
};

/// For bins too few to fold: they are their own totals.
template <class T>
class Rotated final : public Operator<T> {
 public:
  explicit Rotated(std::shared_ptr<const RotationPlan> plan) : rotator_(std::move(plan)) {}

  bool transform(MatrixView<const T> x, MatrixView<T> y) const override {
    return rotator_.forward(x, y);
  }
  bool adjoint(MatrixView<const T> y, MatrixView<T> x) const override {
    return rotator_.adjoint(y, x);
  }
  void add_run(std::size_t first_bin, std::span<const T> values, T* totals) const override {
    for (std::size_t i = 0; i < values.size(); ++i) totals[first_bin + i] += values[i];
  }
  void add_entries(kernels::Entries<T> entries, T* totals) const override {
    entry_calls<T>().scatter(entries, totals);
  }
  bool finish(MatrixView<const T> totals, MatrixView<T> y) const override {
    return rotator_.forward(totals, y);
  }

 private:
  Rotator<T> rotator_;
};

template <class T>
class Folded final : public Operator<T> {
 public:
  Folded(const kernels::Fold& fold, std::size_t n_features,
         std::shared_ptr<const RotationPlan> plan)
      : fold_(fold), rotator_(std::move(plan), scales(fold, n_features)) {}

  bool transform(MatrixView<const T> x, MatrixView<T> y) const override {
    return for_tiles(x.rows, [&](std::size_t first, MatrixView<T> totals, T* work) {
      for (std::size_t r = 0; r < totals.rows; ++r) {
        std::fill_n(totals.row(r), totals.cols, T{0});
        calls().add_run(fold_, 0, x.cols, x.row(first + r), totals.row(r), work);
      }
      return finish(totals, y.slice(first, first + totals.rows));
    });
  }

  bool adjoint(MatrixView<const T> y, MatrixView<T> x) const override {
    return for_tiles(y.rows, [&](std::size_t first, MatrixView<T> totals, T* work) {
      const bool finite = rotator_.adjoint(y.slice(first, first + totals.rows), totals);
      for (std::size_t r = 0; r < totals.rows; ++r) {
        calls().unfold(fold_, totals.row(r), x.cols, x.row(first + r), work);
      }
      return finite;
    });
  }

  void add_run(std::size_t first_bin, std::span<const T> values, T* totals) const override {
    Scratch<T> scratch(2 * window());
    T* const work = scratch.data();
    T* const padded = work + window();
    while (!values.empty()) {
      const std::size_t skipped = first_bin % window();
      std::size_t count = values.size();
      if (first_bin < fold_.remainder_start && (skipped || count < window())) {
        count = std::min(count, window() - skipped);
        std::fill_n(padded, window(), T{0});
        std::copy_n(values.data(), count, padded + skipped);
        calls().add_run(fold_, first_bin - skipped, window(), padded, totals, work);
      } else {
        if (first_bin + count < fold_.remainder_start) count -= count % window();
        calls().add_run(fold_, first_bin, count, values.data(), totals, work);
      }
      first_bin += count;
      values = values.subspan(count);
    }
  }

  void add_entries(kernels::Entries<T> entries, T* totals) const override {
    calls().add_entries(fold_, entries, totals);
  }

  bool finish(MatrixView<const T> totals, MatrixView<T> y) const override {
    return rotator_.forward(totals, y);
  }

 private:
  static const kernels::FoldCalls<T>& calls() { return kernels::active<kernels::FoldKernels>(); }

  /// One over the length of each total's row: every whole block adds 1 to its square for each bin
  /// of a window, and the remainder adds its weight squared.
  static Buffer<T> scales(const kernels::Fold& fold, std::size_t n_features) {
    const auto square = static_cast<double>(fold.remainder_start >> fold.slot_bits);
    Buffer<T> scales(std::size_t{1} << (fold.window_bits + fold.slot_bits),
                     static_cast<T>(1 / std::sqrt(square)));
    const double longer = square + fold.remainder_weight * fold.remainder_weight;
    std::fill_n(scales.data(), n_features - fold.remainder_start,
                static_cast<T>(1 / std::sqrt(longer)));
    return scales;
  }

  std::size_t window() const { return std::size_t{1} << fold_.window_bits; }

  bool for_tiles(std::size_t rows, auto body) const {
    const std::size_t length = rotator_.length(), tile = tile_rows<T>(rows, length);
    Scratch<T> totals(tile * length), work(window());
    bool finite = true;
    for (std::size_t first = 0; first < rows; first += tile) {
      finite &= body(first, MatrixView<T>{totals.data(), std::min(tile, rows - first), length},
                     work.data());
    }
    return finite;
  }

  kernels::Fold fold_;
  Rotator<T> rotator_;
};

/// A window is at least a sixteenth of the totals, since columns that meet in a short one would be
/// more alike than in the dense matrix.
kernels::Fold plan_fold(std::size_t n_features, std::size_t n_totals, std::uint64_t seed) {
  const std::size_t window = std::max(kGroup, n_totals / 16), blocks = n_features / n_totals;
  // Gives a bin of the remainder n_totals / n_features of the energy, the average bin's share.
  const double weight = std::sqrt(static_cast<double>(blocks * window) * n_totals /
                                  static_cast<double>(n_features - n_totals));
  return {Random(seed, kBinSigns),
          Random(seed, kBlockKeys),
          static_cast<unsigned>(std::countr_zero(window)),
          static_cast<unsigned>(std::countr_zero(n_totals / window)),
          blocks * n_totals,
          weight};
}

constexpr double kPieceCycles = 5;

}  // namespace

Operators make_fast(std::size_t n_features, std::size_t n_components, std::uint64_t seed) {
  // So few features are mixed better, and as quickly, by a stored matrix.
  if (n_features < RotationPlan::kMinLength) return make_haar(n_features, n_components, seed, 1);

  const std::size_t n_totals = std::bit_ceil(std::max(kGroup, 3 * n_components));
  if (n_features < 2 * n_totals) {
    const auto plan = std::make_shared<const RotationPlan>(n_features, n_components, seed);
    return {round_up(n_features, kPiece),
            {0.1, 1.5, kPieceCycles * static_cast<double>(plan->size())},
            1,
            {},
            std::make_unique<Rotated<float>>(plan),
            std::make_unique<Rotated<double>>(plan)};
  }

  require_memory(15.0 * static_cast<double>(n_totals), "this projection");
  const auto plan = std::make_shared<const RotationPlan>(n_totals, n_components, seed);
  const kernels::Fold fold = plan_fold(n_features, n_totals, seed);
  return {n_totals,
          {kPieceCycles / kPiece, 2.0 * (1 << fold.window_bits) / kPiece,
           kPieceCycles * static_cast<double>(plan->size())},
          1,
          {},
          std::make_unique<Folded<float>>(fold, n_features, plan),
          std::make_unique<Folded<double>>(fold, n_features, plan),
          fold.remainder_start};
}

}  // namespace featpress::projection
