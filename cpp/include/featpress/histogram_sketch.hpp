#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "featpress/ortho_projection.hpp"

namespace featpress {

/// The projection of a histogram that is never stored: events go into running totals in double
/// precision, whose number follows n_components and not n_features.
///
/// A sketch has one writer at a time. A call that throws changes nothing.
class HistogramSketch {
 public:
  explicit HistogramSketch(OrthoProjection projection);

  const OrthoProjection& projection() const { return projection_; }

  /// Adds weights[i], or 1 if there are no weights, to bins[i]. Weights may be negative. Takes at
  /// most 4 MB of scratch. Throws on a bin outside [0, n_features) or a weight that is not finite.
  void add(std::span<const std::uint8_t> bins, std::span<const double> weights = {});
  void add(std::span<const std::uint16_t> bins, std::span<const double> weights = {});
  void add(std::span<const std::uint32_t> bins, std::span<const double> weights = {});
  void add(std::span<const std::uint64_t> bins, std::span<const double> weights = {});
  void add(std::span<const std::int32_t> bins, std::span<const double> weights = {});
  void add(std::span<const std::int64_t> bins, std::span<const double> weights = {});

  /// Adds counts[i] to bin first_bin + i, such as one cell of a grid. Runs that start and end on
  /// multiples of 256 are the quickest.
  void add_counts(std::size_t first_bin, std::span<const double> counts);

  /// Writes the projected histogram, n_components values.
  void value(std::span<double> out) const;

  /// Forgets every event.
  void clear();

  /// Adds the events of a sketch of an equal projection.
  HistogramSketch& operator+=(const HistogramSketch& other);
  friend HistogramSketch operator+(HistogramSketch a, const HistogramSketch& b) { return a += b; }

  /// The projection's settings and the value: 8 bytes a component and 34 more.
  std::vector<std::uint8_t> to_bytes() const;
  static HistogramSketch from_bytes(std::span<const std::uint8_t> bytes);

 private:
  struct alignas(64) CacheLine {
    double values[8];
  };

  template <class Bin>
  void add_events(std::span<const Bin> bins, std::span<const double> weights);

  std::span<double> totals() { return {lines_.front().values, 8 * lines_.size()}; }
  std::span<const double> totals() const { return {lines_.front().values, 8 * lines_.size()}; }

  OrthoProjection projection_;
  std::vector<CacheLine> lines_;
  std::vector<double> restored_;  ///< The value that from_bytes() began with, or empty.
};

}  // namespace featpress
