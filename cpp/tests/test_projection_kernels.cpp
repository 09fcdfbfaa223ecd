// The rotation, the fold and the sparse loops against docs/formats/projection.md in scalar double.
#include "kernels/entries.hpp"
#include "kernels/fold.hpp"
#include "linalg/product.hpp"
#include "projection/rotation_plan.hpp"
#include "testing.hpp"

namespace featpress::kernels {
namespace {

using namespace testing;
using Doubles = std::vector<double>;

double get_sign(std::uint64_t bits, std::size_t index) { return bits >> index % 64 & 1 ? -1 : 1; }

void apply_hadamard(std::span<double> values) {
  for (std::size_t distance = 1; distance < values.size(); distance *= 2) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i & distance) continue;
      const double first = values[i], second = values[i + distance];
      values[i] = first + second;
      values[i + distance] = first - second;
    }
  }
}

template <class A, class B>
double compute_dot(const A& a, const B& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

/// Rotates one row and appends its sample to `output`.
void rotate_scalar(const Rotation& rotation, Doubles row, Doubles& output) {
  Doubles joined(rotation.radix * kPiece);
  const std::size_t half = joined.size() / 2;
  for (std::size_t first = 0; first < rotation.steps * rotation.radix; first += rotation.radix) {
    const auto at = [&](std::size_t i) { return rotation.starts[first + i / kPiece] + i % kPiece; };
    for (std::size_t i = 0; i < joined.size(); ++i)
      joined[i] = row[at(i)] * get_sign(rotation.signs[first + i / kPiece], i % kPiece);
    apply_hadamard(std::span(joined).first(half));
    apply_hadamard(std::span(joined).last(half));
    for (std::size_t i = 0; i < half; ++i) {
      row[at(i)] = (20 * joined[i] + 21 * joined[half + i]) / 29 / std::sqrt(half);
      row[at(half + i)] = (21 * joined[i] - 20 * joined[half + i]) / 29 / std::sqrt(half);
    }
  }
  for (std::size_t i = 0; i < rotation.n_components; ++i)
    output.push_back(row[rotation.sampled[i / kPiece] + i % kPiece]);
}

template <class T>
void check_rotation(std::size_t n, std::size_t m) {
  constexpr std::size_t kRows = 19;  // Whole tiles with one row per lane, and a partial one.
  const RotationCalls<T>& calls = active<RotationKernels>();
  const projection::RotationPlan plan(n, m, 5);
  const std::size_t stride = round_up(n, kPiece);
  auto x = make_random<T>(kRows * n, 0);
  const auto scales = make_random<T>(n, 1);
  Doubles expected;
  for (std::size_t r = 0; r < kRows; ++r) {
    Doubles row(n);
    for (std::size_t j = 0; j < n; ++j) row[j] = double{x[r * n + j]} * scales[j];
    rotate_scalar(plan.view(), row, expected);
  }

  Buffer<T> tile(8 * stride), batched(kRows * m), single(kRows * m), adjoint(kRows * n);
  const auto forward = [&](Buffer<T>& y, std::size_t tile_rows) {
    return calls.forward(plan.view(), scales.data(), {x.data(), kRows, n}, {y.data(), kRows, m},
                         {tile.data(), tile_rows, stride});
  };
  CHECK(forward(batched, 8));
  CHECK(forward(single, 1));
  CHECK(compute_max_error(batched, expected) < kTolerance<T>);
  CHECK(batched == single);

  const auto y = make_random<T>(kRows * m, 2);
  CHECK(calls.adjoint(plan.view(), scales.data(), {y.data(), kRows, m}, {adjoint.data(), kRows, n},
                      {tile.data(), 8, stride}));
  // The rounding error of a dot product grows with the square root of its length.
  CHECK(std::abs(compute_dot(adjoint, x) - compute_dot(y, expected)) <
        kTolerance<T> * std::sqrt(static_cast<double>(n)));

  x[4 * n - 1] = std::numeric_limits<T>::infinity();
  CHECK_FALSE(forward(batched, 8));
  CHECK_FALSE(forward(single, 1));
}

TEST_CASE_TEMPLATE("rotation: forward, adjoint and detection of infinity", T, float, double) {
  for_each_instruction_set([] {
    for (const std::size_t n : {64, 79, 256, 301}) {
      for (const std::size_t m : {std::size_t{1}, std::size_t{27}, n}) {
        INFO("n = ", n, ", m = ", m);
        check_rotation<T>(n, m);
      }
    }
  });
}

Doubles fold_scalar(const Fold& fold, Doubles bins) {
  const std::size_t length = std::size_t{1} << fold.window_bits;
  const std::size_t slots = std::size_t{1} << fold.slot_bits;
  Doubles totals(length * slots);
  for (std::size_t i = 0; i < bins.size(); ++i) bins[i] *= get_sign(fold.bin_signs.bits(i / 64), i);
  for (std::size_t window = 0; window < fold.remainder_start / length; ++window) {
    const auto values = std::span(bins).subspan(window * length, length);
    apply_hadamard(values);
    const std::uint64_t key = fold.block_keys.bits(window / slots);
    for (std::size_t i = 0; i < length; ++i) {
      auto hash = static_cast<std::uint32_t>(i / kPiece * 0x9E3779B9 + key);
      hash = (hash ^ hash >> 16) * 0x85EBCA6B + static_cast<std::uint32_t>(key >> 32);
      hash = (hash ^ hash >> 13) * 0xC2B2AE35;
      hash ^= hash >> 16;
      const std::size_t piece = i / kPiece * slots + ((hash >> 16) + window) % slots;
      totals[piece * kPiece + i % kPiece] += values[i] * get_sign(hash, i % kPiece);
    }
  }
  for (std::size_t i = fold.remainder_start; i < bins.size(); ++i)
    totals[i - fold.remainder_start] += fold.remainder_weight * bins[i];
  return totals;
}

TEST_CASE_TEMPLATE("fold: runs, entries and the adjoint", T, float, double) {
  for_each_instruction_set([] {
    const FoldCalls<T>& calls = active<FoldKernels>();
    for (const unsigned window_bits : {8, 9, 10, 12}) {
      CAPTURE(window_bits);
      const std::size_t window = std::size_t{1} << window_bits, n = 10 * window + 77;
      const Fold fold{Random(1), Random(2), window_bits, 1, 10 * window, 1.5};
      const auto bins = make_random<T>(n, 0, -0.02, 0.02);
      const Doubles expected = fold_scalar(fold, {bins.begin(), bins.end()});

      Buffer<T> from_run(2 * window, 0), from_entries(2 * window, 0), work(window), unfolded(n);
      calls.add_run(fold, 0, window, bins.data(), from_run.data(), work.data());
      calls.add_run(fold, window, n - window, &bins[window], from_run.data(), work.data());
      CHECK(compute_max_error(from_run, expected) < kTolerance<T>);

      std::vector<std::uint32_t> indices(n);
      for (std::size_t i = 0; i < n; ++i) indices[i] = i;
      calls.add_entries(fold, {indices.data(), false, bins.data(), n}, from_entries.data());
      CHECK(compute_max_error(from_entries, expected) < 10 * kTolerance<T>);

      const auto totals = make_random<T>(2 * window, 1, -0.1, 0.1);
      calls.unfold(fold, totals.data(), n, unfolded.data(), work.data());
      CHECK(std::abs(compute_dot(unfolded, bins) - compute_dot(totals, expected)) < kTolerance<T>);
    }
  });
}

TEST_CASE_TEMPLATE("entries: scatter and sparse products", T, float, double) {
  for_each_set_and_length([](std::size_t cols) {
    constexpr std::size_t kDepth = 301, kCount = 41;
    const EntryCalls<T>& calls = active<EntryKernels>();
    const auto matrix = make_random<T>(kDepth * cols, 0), values = make_random<T>(kCount, 1);
    const auto bins = make_random<std::uint64_t>(kCount, 2, 0, kDepth);
    Doubles expected_dense(kDepth), expected(cols);
    for (std::size_t i = 0; i < kCount; ++i) {
      expected_dense[bins[i]] += values[i];
      for (std::size_t j = 0; j < cols; ++j)
        expected[j] += double{values[i]} * matrix[bins[i] * cols + j];
    }

    const PackedMatrix<T> packed(MatrixView<const T>{matrix.data(), kDepth, cols});
    const Entries<T> entries{bins.data(), true, values.data(), kCount};
    Buffer<T> dense(kDepth, 0), totals(round_up(cols, 16), 0), product(cols);
    calls.scatter(entries, dense.data());
    calls.add_rows({packed.data(), kDepth, cols}, entries, totals.data());
    calls.multiply_sparse({packed.data(), kDepth, cols}, {dense.data(), 1, kDepth},
                          {product.data(), 1, cols});
    CHECK(compute_max_error(dense, expected_dense) < kTolerance<T>);
    CHECK(compute_max_error(std::span(totals).first(cols), expected) < kTolerance<T>);
    CHECK(compute_max_error(product, expected) < kTolerance<T>);
  });
}

TEST_CASE_TEMPLATE("entries: all_finite sees every column", T, float, double) {
  for_each_set_and_length([](std::size_t length) {
    const EntryCalls<T>& calls = active<EntryKernels>();
    const Buffer<T> finite(length, std::numeric_limits<T>::max());
    CHECK(calls.all_finite({finite.data(), 1, length}));
    for (std::size_t i = 0; i < length; ++i) {
      Buffer<T> values = finite;
      values[i] = std::numeric_limits<T>::quiet_NaN();
      CHECK_FALSE(calls.all_finite({values.data(), 1, length}));
    }
  });
}

TEST_CASE_TEMPLATE("entries: integer range checks and conversions", Integer, std::uint8_t,
                   std::uint16_t, std::uint32_t, std::uint64_t, std::int32_t, std::int64_t) {
  for_each_set_and_length([](std::size_t length) {
    const IntegerCalls<Integer>& calls = active<EntryKernels>();
    auto values = make_random<Integer>(length, 0, 0, 250);
    Buffer<float> floats(length);
    Buffer<double> doubles(length);
    calls.to_float(values.data(), length, floats.data());
    calls.to_double(values.data(), length, doubles.data());
    CHECK(compute_max_error(floats, values) == 0);
    CHECK(compute_max_error(doubles, values) == 0);

    values.back() = 250;
    CHECK(calls.all_below(values.data(), length, 251));
    CHECK_FALSE(calls.all_below(values.data(), length, 250));
    values.back() = static_cast<Integer>(-1);
    CHECK_FALSE(
        calls.all_below(values.data(), length, std::is_signed_v<Integer> ? UINT64_MAX : 251));
  });
}

}  // namespace
}  // namespace featpress::kernels
