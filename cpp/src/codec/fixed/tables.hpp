// The frozen values that a fixed-size code's bits select, for a coefficient of unit variance.
//
// Head bits pick a scalar cell. Within it, a value is center + width · shape[window]. Cells of one
// kind share a shape, and a negative cell mirrors the positive one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "kernels/fixed_code.hpp"

namespace featpress::fixed {

constexpr int kMaxHeadBits = 4;
using kernels::kMaxTailBits;
constexpr int kMaxLongWindowDepth = kMaxTailBits + 1;

/// The whole line (no head), a half line (one head bit), a bounded cell, and an outermost one.
enum class ShapeKind : std::uint8_t { whole, half, inner, outer };

/// What a table is made from. Lengths are in units of 2⁻¹², and shapes in units of width / 128.
struct TableSource {
  int window_bits, head_bits, tail_bits;
  double error;  ///< The mean squared error on unit Gaussian values.
  /// Of the cells that are not negative, from the lowest up.
  std::array<std::int16_t, 8> centers, widths;
};

struct ShapeSource {
  int window_bits, tail_bits;
  ShapeKind kind;
  const char* hex_bytes;  ///< Two digits per window, of the value plus 128.
};

extern const std::span<const TableSource> kTableSources;
extern const std::span<const ShapeSource> kShapeSources;

constexpr ShapeKind get_shape_kind(int head_bits, int positive_cell) {
  if (head_bits < 2) return head_bits == 0 ? ShapeKind::whole : ShapeKind::half;
  return positive_cell + 1 < 1 << (head_bits - 1) ? ShapeKind::inner : ShapeKind::outer;
}

/// The 2^head_bits + 1 cell boundaries, ascending. The outermost two bound only refined values.
std::span<const float> get_cell_edges(int head_bits);

struct Table {
  struct Cell {
    float center;
    float width;  ///< Negative in a mirrored cell.
    float inverse_width;
    const std::int16_t* shape;  ///< In units of width / 2¹⁵.
  };

  double error = 1;
  std::vector<Cell> cells;
  /// In get_table_values(): one for each cell and window, or for each cell without tail bits.
  std::int32_t value_offset = 0;
  /// The least-squares slope of a value on its cell number.
  float cell_step = 0;
};

/// The long window has tables only for up to kMaxLongWindowDepth bits, with the fewest head bits.
const Table& get_table(int window_bits, int head_bits, int tail_bits);
const float* get_table_values();

}  // namespace featpress::fixed
