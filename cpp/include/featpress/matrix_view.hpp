#pragma once

#include <cstddef>
#include <type_traits>

namespace featpress {

/// A row-major matrix in memory that the caller owns. Inputs are views of const elements.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t cols = 0;
  std::size_t stride = cols;  ///< Elements from one row's start to the next.

  T* row(std::size_t i) const { return data + i * stride; }
  T& operator()(std::size_t i, std::size_t j) const { return row(i)[j]; }

  /// Rows [begin, end).
  MatrixView slice(std::size_t begin, std::size_t end) const {
    return {row(begin), end - begin, cols, stride};
  }

  /// Columns [begin, end).
  MatrixView columns(std::size_t begin, std::size_t end) const {
    return {data + begin, rows, end - begin, stride};
  }

  template <class U>
    requires(std::is_same_v<U, const T> && !std::is_const_v<T>)
  operator MatrixView<U>() const {
    return {data, rows, cols, stride};
  }
};

}  // namespace featpress
