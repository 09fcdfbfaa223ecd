#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "featpress/matrix_view.hpp"
#include "featpress/sparse_view.hpp"

namespace featpress {

/// Sparse rows with their width, which a SparseView does not hold.
template <class T, class Index>
struct SparseRows {
  SparseView<T, Index> view;
  std::size_t n_features = 0;
};

/// Dense or sparse rows, in any of the types that Quantizer and Index read in place.
using InputRows =
    std::variant<MatrixView<const std::uint8_t>, MatrixView<const float>, MatrixView<const double>,
                 SparseRows<float, std::int32_t>, SparseRows<float, std::int64_t>,
                 SparseRows<double, std::int32_t>, SparseRows<double, std::int64_t>>;

std::size_t count_rows(const InputRows& rows);
std::size_t count_features(const InputRows& rows);

}  // namespace featpress
