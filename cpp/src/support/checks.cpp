#include "support/checks.hpp"

#include <cmath>
#include <cstdio>
#include <limits>

namespace featpress {
namespace {

template <class T>
void require_finite_rows(const char* name, MatrixView<const T> matrix, std::size_t first_row) {
  for (std::size_t i = 0; i < matrix.rows; ++i) {
    const T* row = matrix.row(i);
    int bad = 0;  // No early exit, so that the loop vectorises.
    for (std::size_t j = 0; j < matrix.cols; ++j) {
      bad |= !(std::abs(row[j]) <= std::numeric_limits<T>::max());
    }
    require(!bad, name, " holds NaN or infinity in row ", first_row + i);
  }
}

}  // namespace

std::string number_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%g", value);
  return text;
}

void require_finite(const char* name, MatrixView<const float> matrix, std::size_t first_row) {
  require_finite_rows(name, matrix, first_row);
}

void require_finite(const char* name, MatrixView<const double> matrix, std::size_t first_row) {
  require_finite_rows(name, matrix, first_row);
}

}  // namespace featpress
