#pragma once

#include <cstddef>
#include <cstdint>

#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"
#include "kernels/row_matrix.hpp"
#include "support/bytes.hpp"

namespace featpress::ivf {

/// A matrix of centroids or axes that multiplies one vector at a time. It takes a byte per entry,
/// or a float if it is precise. Vectors have fixed::pad_length() values.
class CompactMatrix {
 public:
  CompactMatrix() = default;
  CompactMatrix(MatrixView<const float> matrix, bool is_precise);

  void write(ByteWriter& writer) const;
  static CompactMatrix read(ByteReader& reader, std::size_t row_count, std::size_t column_count);

  bool is_empty() const { return row_count_ == 0; }
  std::size_t get_row_count() const { return row_count_; }
  std::size_t count_bytes() const {
    return bytes_.size() + (floats_.size() + scales_.size()) * sizeof(float);
  }

  /// out = matrix · vector.
  void multiply(const float* vector, float* out) const {
    dispatch([&](const auto& calls, const auto& matrix) {
      calls.multiply(matrix, vector, 1, nullptr, false, out);
    });
  }
  /// out = biases + factor · matrix · vector, to about 1% of each term of the products.
  void score(const float* vector, float factor, const float* biases, float* out) const {
    dispatch([&](const auto& calls, const auto& matrix) {
      calls.multiply(matrix, vector, factor, biases, true, out);
    });
  }
  /// out = vector + factor · row. Returns its squared norm.
  float add_row(std::size_t row, float factor, const float* vector, float* out) const {
    return dispatch([&](const auto& calls, const auto& matrix) {
      return calls.add_row(matrix, row, factor, vector, out);
    });
  }
  float dot_row(std::size_t row, const float* vector) const {
    return dispatch(
        [&](const auto& calls, const auto& matrix) { return calls.dot_row(matrix, row, vector); });
  }
  void prefetch_row(std::size_t row) const;

  /// Undoes multiply() in place, for a square matrix that was orthogonal before it was rounded.
  void solve(float* vector) const;

 private:
  CompactMatrix(std::size_t row_count, std::size_t column_count, bool is_precise);

  template <class Call>
  auto dispatch(const Call& call) const
      -> decltype(call(kernels::RowMatrixCalls<float>{}, kernels::RowMatrix<float>{})) {
    const auto& table = kernels::active<kernels::RowMatrixKernels>();
    const auto run = [&]<class T>(const Buffer<T>& values) {
      return call(static_cast<const kernels::RowMatrixCalls<T>&>(table),
                  kernels::RowMatrix<T>{values.data(), scales_.data(), row_count_, stride_});
    };
    return floats_.empty() ? run(bytes_) : run(floats_);
  }

  std::size_t row_count_ = 0, column_count_ = 0, stride_ = 0;
  Buffer<std::uint8_t> bytes_;
  Buffer<float> floats_, scales_;
};

}  // namespace featpress::ivf
