// The rows that Quantizer and Index take.
#pragma once

#include "featpress/input_rows.hpp"
#include "vectors.hpp"

namespace featpress::bindings {

template <class T, class Index>
SparseRows<T, Index> view_sparse_rows(const py::tuple& parts) {
  const auto view_part = [&]<class Item>(std::size_t i) {
    require(Array<Item>::check_(parts[i]), "expected a C-ordered array of a supported dtype");
    return span(py::reinterpret_borrow<Array<Item>>(parts[i]));
  };
  return {{view_part.template operator()<T>(0), view_part.template operator()<Index>(1),
           view_part.template operator()<Index>(2)},
          parts[3].cast<std::size_t>()};
}

/// Views an array, or a tuple of a CSR matrix's values, columns, row starts and width.
inline InputRows view_input_rows(const py::object& rows) {
  if (!py::isinstance<py::tuple>(rows))
    return std::visit([](auto view) { return InputRows(view); },
                      vectors(py::reinterpret_borrow<py::array>(rows)));
  const auto parts = py::reinterpret_borrow<py::tuple>(rows);
  const bool is_float = Array<float>::check_(parts[0]);
  if (Array<std::int32_t>::check_(parts[1])) {
    return is_float ? InputRows(view_sparse_rows<float, std::int32_t>(parts))
                    : InputRows(view_sparse_rows<double, std::int32_t>(parts));
  }
  return is_float ? InputRows(view_sparse_rows<float, std::int64_t>(parts))
                  : InputRows(view_sparse_rows<double, std::int64_t>(parts));
}

inline Metric to_metric(int index) { return static_cast<Metric>(index); }

}  // namespace featpress::bindings
