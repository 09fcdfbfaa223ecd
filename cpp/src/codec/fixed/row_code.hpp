// The fixed-size code of one row's coefficients, which Quantizer and Index share: all head bits,
// then all tail bits, then all extra bits. docs/formats/quantizer.md defines it.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "codec/fixed/allocation.hpp"
#include "kernels/fixed_code.hpp"
#include "kernels/list_scan.hpp"
#include "kernels/row_matrix.hpp"
#include "support/bytes.hpp"

namespace featpress::fixed {

constexpr std::size_t kMaxCodeBytes = std::size_t{1} << 17;

/// The length of a vector's buffer, whose padding is zeros.
constexpr std::size_t pad_length(std::size_t length) {
  return round_up(length + 16, kernels::kVectorPadding);
}

/// Over the first `count` values and the zeros after them.
inline kernels::VectorProducts compute_products(const float* first, const float* second,
                                                std::size_t count) {
  return kernels::active<kernels::RowMatrixKernels>().compute_products(first, second,
                                                                       round_up(count, 16));
}

/// A scale factor in 16 bits: the exponent and the first 8 fraction bits of a float.
constexpr std::size_t kScaleBytes = 2;
constexpr std::uint16_t kMaxScaleCode = 0xFEFF;
inline float decode_scale(std::uint16_t code) {
  return std::bit_cast<float>(std::uint32_t{code} << kernels::kNormShift);
}
/// Rounds to the nearest code. Values below the normal floats become 0.
std::uint16_t encode_scale(double scale);

/// The bits of a code of this size besides its scale. Throws if the size is out of range.
std::size_t count_code_bits(std::size_t bytes_per_vector);

/// One thread's buffers, for codes of at most `byte_count` bytes and `dimension` coefficients.
class Workspace {
 public:
  Workspace(std::size_t byte_count, std::size_t dimension);

  /// What RowCode::encode writes and RowCode::decode reads.
  std::uint8_t* get_code() { return code_.data() + kernels::kCodeMargin; }
  /// What both write: a value per coded coefficient, and zeros up to a multiple of 16.
  float* get_values() { return values_.data(); }

 private:
  friend class RowCode;

  Buffer<std::uint8_t> code_;
  Buffer<std::uint32_t> cells_;
  Buffer<std::int32_t> indices_;
  Buffer<float> values_, normalized_;
  Buffer<kernels::TrellisStep> steps_;
  Buffer<std::uint16_t> history_, windows_;
};

class RowCode {
 public:
  /// `deviations` has a positive value for each coefficient in `groups`.
  RowCode(std::vector<BitGroup> groups, std::span<const float> deviations, int window_bits);

  /// The code of `bit_count` bits for coefficients whose variances are about descending.
  static RowCode fit(std::span<const double> variances, std::size_t bit_count,
                     std::size_t head_bit_count);
  /// The code for `dimension` coefficients of unit variance.
  static RowCode make_uniform(std::size_t dimension, std::size_t bit_count,
                              std::size_t head_bit_count, int window_bits);

  void write(ByteWriter& writer) const;
  /// Throws FormatError unless the code fits in `dimension` coefficients and `bit_count` bits.
  static RowCode read(ByteReader& reader, std::size_t dimension, std::size_t bit_count);

  std::size_t get_coefficient_count() const { return coefficient_count_; }
  std::size_t get_bit_count() const { return bit_count_; }
  std::size_t get_head_bit_count() const { return head_bit_count_; }
  int get_window_bits() const { return window_bits_; }
  std::span<const BitGroup> get_groups() const { return groups_; }
  std::span<const float> get_deviations() const { return {deviations_.data(), coefficient_count_}; }
  /// The expected squared error of the coded coefficients, over their squared norm.
  double get_relative_error() const { return relative_error_; }
  /// The sum of the squared deviations.
  float get_energy() const { return energy_; }
  std::size_t count_bytes() const;

  /// The factor by which a row's coefficients exceed the deviations. All arrays of coefficients
  /// have pad_length() values.
  float estimate_gain(const float* coefficients, Workspace& workspace) const;

  /// Codes coefficients / gain; a row that this clips badly is coded at a multiple of `gain`.
  /// Returns the products of the coefficients with the values.
  kernels::VectorProducts encode(const float* coefficients, float gain, Workspace& workspace) const;

  void decode(Workspace& workspace) const;

 private:
  void encode_once(const float* coefficients, float gain, Workspace& workspace) const;
  std::size_t prepare_steps(Workspace& workspace) const;

  std::vector<BitGroup> groups_;
  int window_bits_;
  std::vector<kernels::CodeRun> runs_;
  std::vector<const Table*> tables_;
  Buffer<float> deviations_;
  std::size_t coefficient_count_ = 0, head_bit_count_ = 0, extra_offset_ = 0, bit_count_ = 0;
  double relative_error_ = 0;
  float energy_ = 0;
  float cost_unit_ = 0;  ///< Scales errors to the integers of the Viterbi search.
};

}  // namespace featpress::fixed
