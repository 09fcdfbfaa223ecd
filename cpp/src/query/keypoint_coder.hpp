// Positions as the gaps between occupied cells of a grid, with sizes and angles if requested.
#pragma once

#include <cstdint>
#include <span>

#include "featpress/matrix_view.hpp"
#include "featpress/query.hpp"
#include "support/bytes.hpp"

namespace featpress::codec {

/// The columns of keypoints, after x and y.
constexpr std::size_t kSize = 2, kResponse = 3, kAngle = 4;

/// The range of keypoints along one axis.
struct Extent {
  Extent(MatrixView<const float> keypoints, std::size_t axis);

  /// From about -1 at one end to 1 at the other.
  float normalize(float position) const {
    return (2 * position - lowest - highest) / (highest - lowest + 1);
  }

  float lowest = 0, highest = 0;
};

class KeypointCoder {
 public:
  /// Checks the keypoints, which must outlive this.
  KeypointCoder(MatrixView<const float> keypoints, const PackOptions& options);

  /// The approximate bits per keypoint, if `count` are sent.
  double estimate_bits(double count) const;

  /// Sorts `rows` by position, and writes those keypoints.
  void write(std::span<std::int64_t> rows, ByteWriter& writer) const;

 private:
  std::int64_t get_cell(std::size_t row, std::size_t axis) const;

  MatrixView<const float> keypoints_;
  PackOptions options_;
  int cell_exponent_;
};

/// Fills the query's positions, and its sizes and angles if they were sent.
void read_keypoints(ByteReader& reader, std::size_t count, bool sizes, bool angles, Query& query);

}  // namespace featpress::codec
