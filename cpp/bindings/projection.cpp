#include <optional>

#include "common.hpp"
#include "featpress/histogram_sketch.hpp"
#include "featpress/ortho_projection.hpp"
#include "support/memory.hpp"

namespace featpress::bindings {
namespace {

template <class T>
bool holds(const py::array& array) {
  return Array<T>::check_(array);
}

/// Whether it is an aligned ndarray, and no subclass.
bool is_plain_array(py::handle argument) {
  using Numpy = py::detail::npy_api;
  return Py_TYPE(argument.ptr()) == Numpy::get().PyArray_Type_ &&
         py::detail::check_flags(argument.ptr(), Numpy::NPY_ARRAY_ALIGNED_);
}

/// Calls body(array) with the array's own element type, which must be among `Types`.
template <class... Types>
void visit(const py::array& array, auto body) {
  const bool known =
      (... || (holds<Types>(array) && (body(py::reinterpret_borrow<Array<Types>>(array)), true)));
  require(known, "expected a C-ordered array of a type that the core takes");
}

template <bool Adjoint, class Input, class T>
void apply(const OrthoProjection& projection, MatrixView<const Input> from, MatrixView<T> to,
           unsigned threads) {
  if constexpr (Adjoint) {
    projection.adjoint(from, to, threads);
  } else {
    projection.transform(from, to, threads);
  }
}

template <bool Adjoint, class... Inputs>
void apply_dense(const OrthoProjection& projection, const py::array& from, const py::array& to,
                 unsigned threads) {
  visit<Inputs...>(from, [&]<class Input>(const Array<Input>& input) {
    using T = std::conditional_t<std::is_same_v<Input, double>, double, float>;
    visit<T>(to, [&](Array<T> output) {
      const auto from_view = view(input);
      const auto to_view = mutable_view(output);
      call_without_gil([&] { apply<Adjoint>(projection, from_view, to_view, threads); });
    });
  });
}

void transform_sparse(const OrthoProjection& projection, const py::array& values,
                      const py::array& columns, const py::array& row_starts, const py::array& out,
                      unsigned threads) {
  visit<float, double>(values, [&]<class T>(const Array<T>& typed_values) {
    visit<std::int32_t, std::int64_t>(columns, [&]<class Index>(const Array<Index>& typed_columns) {
      require(holds<Index>(row_starts) && holds<T>(out), "the sparse arrays' types do not match");
      auto output = py::reinterpret_borrow<Array<T>>(out);
      const SparseView<T, Index> x{span(typed_values), span(typed_columns),
                                   span(py::reinterpret_borrow<Array<Index>>(row_starts))};
      const auto y = mutable_view(output);
      call_without_gil([&] { projection.transform(x, y, threads); });
    });
  });
}

template <bool Adjoint, class T>
py::object apply_if_small(const OrthoProjection& projection, const py::array& array) {
  const std::size_t n = projection.n_features(), m = projection.n_components();
  const std::size_t ndim = array.ndim(), cols = Adjoint ? m : n, out_cols = Adjoint ? n : m;
  if (ndim < 1 || ndim > 2 || static_cast<std::size_t>(array.shape()[ndim - 1]) != cols)
    return py::none();
  const std::size_t rows = ndim == 1 ? 1 : array.shape()[0];
  // Roughly in CPU cycles.
  const double work = static_cast<double>(rows) * static_cast<double>(n) *
                      (projection.method() == ProjectionMethod::fast ? 1 : (m + 15) / 16);
  if (work > 5e5) return py::none();

  auto result = ndim == 1 ? empty<T>(out_cols) : empty<T>(rows, out_cols);
  const MatrixView<const T> from{static_cast<const T*>(array.data()), rows, cols};
  const MatrixView<T> to{result.mutable_data(), rows, out_cols};
  call_without_gil_if_long(work, [&] { apply<Adjoint>(projection, from, to, 1); });
  return result;
}

/// The whole of a call on a small, clean array of floats, which is too short for threads and for
/// checks in Python. Returns None for any other argument.
template <bool Adjoint>
py::object apply_small(const OrthoProjection& projection, py::handle argument) {
  if (!is_plain_array(argument)) return py::none();
  const auto array = py::reinterpret_borrow<py::array>(argument);
  if (holds<float>(array)) return apply_if_small<Adjoint, float>(projection, array);
  if (holds<double>(array)) return apply_if_small<Adjoint, double>(projection, array);
  return py::none();
}

Array<double> matrix(const OrthoProjection& projection, unsigned threads) {
  require_memory(8.0 * projection.n_components() * projection.n_features(), "the explicit matrix");
  auto result = empty<double>(projection.n_components(), projection.n_features());
  const auto out = mutable_view(result);
  call_without_gil([&] { projection.matrix(out, threads); });
  return result;
}

void add(HistogramSketch& sketch, const py::array& bins,
         const std::optional<Array<double>>& weights) {
  const auto amounts = weights ? span(*weights) : std::span<const double>{};
  visit<std::uint32_t, std::int64_t, std::int32_t, std::uint8_t, std::uint16_t, std::uint64_t>(
      bins, [&](const auto& typed) {
        const auto events = span(typed);
        call_without_gil_if_long(events.size() + sketch.projection().n_features(),
                                 [&] { sketch.add(events, amounts); });
      });
}

/// The whole of a call on a clean array of the usual integers, without Python's checks.
bool add_if_clean(HistogramSketch& sketch, py::handle argument) {
  if (!is_plain_array(argument)) return false;
  const auto bins = py::reinterpret_borrow<py::array>(argument);
  if (!holds<std::uint32_t>(bins) && !holds<std::int64_t>(bins)) return false;
  add(sketch, bins, {});
  return true;
}

Array<double> value(const HistogramSketch& sketch) {
  auto result = empty<double>(sketch.projection().n_components());
  const auto out = mutable_span(result);
  call_without_gil_if_long(20.0 * out.size(), [&] { sketch.value(out); });
  return result;
}

}  // namespace

void bind_projection(py::module_& module) {
  py::class_<OrthoProjection>(module, "OrthoProjection")
      .def(py::init([](std::size_t n_features, std::size_t n_components, std::uint64_t seed,
                       bool haar, unsigned threads) {
        const auto method = haar ? ProjectionMethod::haar : ProjectionMethod::fast;
        return call_without_gil(
            [&] { return OrthoProjection(n_features, n_components, seed, method, threads); });
      }))
      .def_property_readonly("n_features", &OrthoProjection::n_features)
      .def_property_readonly("n_components", &OrthoProjection::n_components)
      .def_property_readonly("seed", &OrthoProjection::seed)
      .def_property_readonly("method",
                             [](const OrthoProjection& self) {
                               return self.method() == ProjectionMethod::haar ? "haar" : "fast";
                             })
      .def("transform", apply_dense<false, float, double, std::uint8_t, std::uint16_t,
                                    std::uint32_t, std::int32_t, std::int64_t>)
      .def("transform_sparse", transform_sparse)
      .def("transform_small", apply_small<false>)
      .def("adjoint", apply_dense<true, float, double>)
      .def("adjoint_small", apply_small<true>)
      .def("matrix", matrix);

  py::class_<HistogramSketch>(module, "HistogramSketch")
      .def(py::init<OrthoProjection>())
      .def("projection", [](const HistogramSketch& self) { return self.projection(); })
      .def("add", add)
      .def("add_if_clean", add_if_clean)
      .def("value", value)
      .def("merge", [](HistogramSketch& self, const HistogramSketch& other) { self += other; })
      .def("to_bytes", [](const HistogramSketch& self) { return to_bytes(self.to_bytes()); })
      .def_static("from_bytes", [](const py::bytes& bytes) {
        const auto data = span(bytes);
        return call_without_gil([&] { return HistogramSketch::from_bytes(data); });
      });
}

}  // namespace featpress::bindings
