// Arrays of any element type that the nearest-neighbour search reads.
#pragma once

#include "common.hpp"
#include "featpress/neighbors.hpp"

namespace featpress::bindings {

/// `array` as it is, without conversion, so that the view lives as long as the argument.
template <class T>
MatrixView<const T> view_as(const py::handle& array) {
  require(Array<T>::check_(array), "expected a C-ordered array of a supported dtype");
  return view(py::reinterpret_borrow<Array<T>>(array));
}

inline Vectors vectors(const py::array& array) {
  if (array.itemsize() == 1) return view_as<std::uint8_t>(array);
  if (array.itemsize() == 4) return view_as<float>(array);
  return view_as<double>(array);
}

}  // namespace featpress::bindings
