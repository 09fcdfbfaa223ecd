// What every binding does: view arrays, allocate results, release the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <span>
#include <vector>

#include "featpress/interrupt.hpp"
#include "featpress/matrix_view.hpp"
#include "support/checks.hpp"

namespace featpress::bindings {

namespace py = pybind11;
using namespace py::literals;

/// A C-ordered array. The Python layer converts first, so overloads match on the exact dtype.
template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class T>
MatrixView<const T> view(const Array<T>& array) {
  require(array.ndim() == 2, "expected a 2-D array, got ", array.ndim(), "-D");
  return {array.data(), static_cast<std::size_t>(array.shape(0)),
          static_cast<std::size_t>(array.shape(1))};
}

template <class T>
MatrixView<T> mutable_view(Array<T>& array) {
  const auto shape = view(array);
  return {array.mutable_data(), shape.rows, shape.cols};
}

template <class T>
std::span<const T> span(const Array<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

template <class T>
std::span<T> mutable_span(Array<T>& array) {
  return {array.mutable_data(), static_cast<std::size_t>(array.size())};
}

inline std::span<const std::uint8_t> span(const py::bytes& bytes) {
  const std::string_view text = bytes;
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline py::bytes to_bytes(std::span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A copy of `values`.
template <class T, class Allocator>
Array<T> to_array(const std::vector<T, Allocator>& values) {
  return Array<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

/// An uninitialised array of the given extents.
template <class T, class... Extents>
Array<T> empty(Extents... extents) {
  // NumPy's own constructor, since pybind11's allocates twice more for the shape and strides.
  const auto& numpy = py::detail::npy_api::get();
  Py_intptr_t shape[] = {static_cast<Py_intptr_t>(extents)...};
  auto result = py::reinterpret_steal<Array<T>>(
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(),
                                  sizeof...(extents), shape, nullptr, nullptr, 0, nullptr));
  if (!result) throw py::error_already_set();
  return result;
}

/// Releases the GIL for its lifetime, and lets Ctrl-C stop the calls made meanwhile.
class GilRelease {
  static void check_signals() {
    const py::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }

  py::gil_scoped_release released_;
  InterruptScope interrupt_{check_signals};
};

/// Returns call(), run without the GIL. It must not touch Python objects.
template <class Call>
auto call_without_gil(Call&& call) {
  const GilRelease guard;
  return call();
}

/// The same for a call of about so many CPU cycles. The shortest keep the GIL, since giving it up
/// would take a good part of their time.
template <class Call>
auto call_without_gil_if_long(double cycles, Call&& call) {
  return cycles < 1e4 ? call() : call_without_gil(call);
}

}  // namespace featpress::bindings
