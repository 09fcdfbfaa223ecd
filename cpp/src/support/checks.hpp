// Argument and format checks. A message is the concatenation of its parts, built only on failure.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "featpress/errors.hpp"
#include "featpress/matrix_view.hpp"

namespace featpress {

std::string number_text(double value);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::is_floating_point_v<Part>) {
      text += number_text(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
  throw Error(concat(parts...));
}

/// Throws std::invalid_argument unless `ok`.
template <class... Parts>
inline void require(bool ok, const Parts&... parts) {
  if (!ok) fail(parts...);
}

/// Throws FormatError unless `ok`.
template <class... Parts>
inline void require_format(bool ok, const Parts&... parts) {
  if (!ok) fail<FormatError>(parts...);
}

template <class T>
void require_shape(const char* name, MatrixView<T> matrix, std::size_t rows, std::size_t cols) {
  require(matrix.rows == rows && matrix.cols == cols, name, " must have shape (", rows, ", ", cols,
          "), got (", matrix.rows, ", ", matrix.cols, ")");
}

/// Throws if a row holds NaN or infinity, and names it as `first_row` plus its index.
void require_finite(const char* name, MatrixView<const float> matrix, std::size_t first_row = 0);
void require_finite(const char* name, MatrixView<const double> matrix, std::size_t first_row = 0);

}  // namespace featpress
