#include "archive/conditioning.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/dispatch.hpp"
#include "kernels/elements.hpp"

namespace featpress::archive {
namespace {

/// An outlier is at least this many times the root mean square of its row's other nonzero cells.
constexpr double kMinOutlierRatio = 8;
/// float32 has 24 bits, and the codec's transforms lose a few.
constexpr double kMaxStepsPerValue = 0x1p20;
/// The codec squares and sums its input in float32.
constexpr double kMaxCodedValue = 0x1p60;

/// True if the cells past `limit` stand apart from the rest of their row, as sentinels do. False if
/// they are only the largest cells of a large row, which is scaled instead.
bool has_outliers(std::span<const double> values, const double* centers, double limit) {
  double smallest_outlier = std::numeric_limits<double>::infinity(), previous_outlier = 0;
  double inlier_energy = 0;
  std::size_t inlier_count = 0, outlier_run_count = 0;
  for (std::size_t j = 0; j < values.size(); ++j) {
    const double deviation = std::abs(values[j] - centers[j]);
    if (deviation > limit) {
      smallest_outlier = std::min(smallest_outlier, deviation);
      outlier_run_count += values[j] != previous_outlier;
      previous_outlier = values[j];
    } else if (deviation > 0) {
      inlier_energy += deviation * deviation;
      ++inlier_count;
    }
  }
  const double inlier_rms =
      std::sqrt(inlier_energy / static_cast<double>(std::max<std::size_t>(inlier_count, 1)));
  return outlier_run_count <= std::max<std::size_t>(inlier_count, 2) &&
         smallest_outlier > kMinOutlierRatio * inlier_rms;
}

/// Gives each exact cell its column's mean, which costs the codec the fewest bits.
void fill_exact_cells(MatrixView<float> values, std::span<const std::size_t> positions) {
  if (positions.empty()) return;
  std::vector<double> sums(values.cols), counts(values.cols, static_cast<double>(values.rows));
  for (const std::size_t position : positions) {
    values.data[position] = 0;
    --counts[position % values.cols];
  }
  for (std::size_t i = 0; i < values.rows; ++i) {
    for (std::size_t j = 0; j < values.cols; ++j) sums[j] += values(i, j);
  }
  for (const std::size_t position : positions) {
    const std::size_t column = position % values.cols;
    values.data[position] = static_cast<float>(sums[column] / std::max(counts[column], 1.0));
  }
}

}  // namespace

double compute_scale(int exponent) {
  constexpr double kRoots[kExponentsPerOctave] = {1, 1.189207115002721, 1.4142135623730951,
                                                  1.681792830507429};
  return std::ldexp(kRoots[exponent & 3], exponent >> 2);
}

double Conditioning::load_row(ElementType type, const std::uint8_t* row, std::span<double> values,
                              std::vector<std::uint32_t>& outliers) const {
  const auto& kernels = kernels::active<kernels::ElementKernels>();
  kernels.load(type, row, values.size(), values.data());
  for (const std::uint32_t column : exact_columns) values[column] = 0;
  const auto magnitude = kernels.measure(values.data(), centers.data(), values.size());
  double squared_norm = magnitude.squared_norm;
  if (squared_norm > 0 && magnitude.max_deviation > outlier_limit &&
      has_outliers(values, centers.data(), outlier_limit)) {
    const std::size_t first = outliers.size();
    for (std::uint32_t j = 0; j < values.size(); ++j) {
      if (std::abs(values[j] - centers[j]) <= outlier_limit) continue;
      outliers.push_back(j);
      values[j] = 0;
    }
    // The missing cells are assumed to be like the others.
    const std::size_t inlier_count = values.size() - (outliers.size() - first);
    squared_norm = kernels.measure(values.data(), centers.data(), values.size()).squared_norm *
                   static_cast<double>(values.size()) /
                   static_cast<double>(std::max<std::size_t>(inlier_count, 1));
  }
  if (std::isnormal(squared_norm)) return std::sqrt(squared_norm);
  double norm = 0;  // The squares are all zero, or have left the range of a double.
  for (const double value : values) norm = value == 0 ? norm : std::hypot(norm, value);
  return std::min(norm, std::numeric_limits<double>::max());
}

ConditionedRows Conditioning::apply(const RowLayout& layout, ByteSpan rows, double step) const {
  const std::size_t width = layout.n_features, row_count = rows.size() / layout.row_size();
  const double value_limit =
      step > 0 ? std::min(step * kMaxStepsPerValue, kMaxCodedValue) : kMaxCodedValue;
  const bool is_integer = layout.element_type < ElementType::float16;
  const double norm_tolerance = layout.norm * (is_integer ? 0.01 : 0.005);
  const double row_error = step * std::sqrt(width) / 4;
  const std::vector<double> offsets = has_offsets ? centers : std::vector<double>(width);

  ConditionedRows result{std::vector<std::int16_t>(row_count),
                         std::vector<std::uint8_t>(row_count),
                         {},
                         Buffer<float>(row_count * width)};
  std::vector<double> values(width);
  std::vector<std::uint32_t> exact;
  std::vector<std::size_t> fill_positions;
  std::size_t end = 0;
  for (std::size_t i = 0; i < row_count; ++i) {
    exact.clear();
    const double norm = load_row(layout.element_type, &rows[i * layout.row_size()], values, exact);
    int exponent = norm == 0 ? kZeroRow : 0;
    double bound = norm;  // On the magnitude of the row's coded values.
    if (norm > 0 && (norm < min_norm || norm > max_norm)) {
      exponent = static_cast<int>(std::lround(
          std::clamp<double>(kExponentsPerOctave * (std::log2(norm) - std::log2(reference_norm)),
                             -kMaxExponent, kMaxExponent)));
      const double factor = 1 / compute_scale(exponent);
      for (double& value : values) value *= factor;
      bound *= factor;
    }
    if (norm > 0) {
      if (has_offsets || bound > value_limit) {
        for (std::uint32_t j = 0; j < width; ++j) {
          values[j] -= offsets[j];
          if (std::abs(values[j]) <= value_limit) continue;
          exact.push_back(j);
          values[j] = 0;
        }
        std::ranges::sort(exact);
        exact.erase(std::unique(exact.begin(), exact.end()), exact.end());
      }
      std::ranges::transform(values, &result.values[end],
                             [](double value) { return static_cast<float>(value); });
      for (const std::uint32_t column : exact) fill_positions.push_back(end + column);
      end += width;
    }
    result.exponents[i] = static_cast<std::int16_t>(exponent);
    // Restoring the norm must not move a row further than quantization does.
    const double miss = std::abs(norm - layout.norm);
    result.has_norm[i] = norm > 0 && exact.empty() && miss < norm_tolerance &&
                         (step == 0 || miss < row_error * (exponent ? compute_scale(exponent) : 1));
    for (const std::uint32_t column : exact)
      result.exact_cells.push_back(static_cast<std::uint32_t>(i * width + column));
  }
  result.values.resize(end);
  fill_exact_cells({result.values.data(), end / width, width}, fill_positions);
  return result;
}

}  // namespace featpress::archive
