#include "featpress/visual_words.hpp"

#include <algorithm>

#include "vectors.hpp"

namespace featpress::bindings {

void bind_visual_words(py::module_& module) {
  py::class_<VisualWords>(module, "VisualWords")
      .def(py::init([](const Array<float>& centers, std::size_t levels) {
        return VisualWords(view(centers), levels);
      }))
      .def_static("fit",
                  [](const py::array& descriptors, std::size_t n_words, std::uint64_t seed,
                     std::size_t iterations, std::size_t levels, unsigned threads) {
                    const Vectors rows = vectors(descriptors);
                    return call_without_gil([&] {
                      return VisualWords::fit(rows, n_words, {seed, iterations, levels}, threads);
                    });
                  })
      .def_static("from_bytes",
                  [](const py::bytes& bytes) { return VisualWords::from_bytes(span(bytes)); })
      .def("to_bytes", [](const VisualWords& words) { return to_bytes(words.to_bytes()); })
      .def_property_readonly("n_words", &VisualWords::n_words)
      .def_property_readonly("dimension", &VisualWords::dimension)
      .def_property_readonly("levels", &VisualWords::levels)
      .def_property_readonly("n_features", &VisualWords::n_features)
      .def("centers",
           [](const VisualWords& words) {
             auto centers = empty<float>(words.n_words(), words.dimension());
             std::copy_n(words.centers().data, centers.size(), centers.mutable_data());
             return centers;
           })
      .def("assign",
           [](const VisualWords& words, const py::array& descriptors, unsigned threads) {
             const Vectors rows = vectors(descriptors);
             auto result = empty<std::int64_t>(count_of(rows));
             const auto out = mutable_span(result);
             call_without_gil([&] { words.assign(rows, out, threads); });
             return result;
           })
      .def("histogram",
           [](const VisualWords& words, const py::array& descriptors, const Array<float>& xy,
              double width, double height, unsigned threads) {
             const Vectors rows = vectors(descriptors);
             const Positions positions{view(xy), width, height};
             auto result = empty<std::int64_t>(words.n_features());
             const auto out = mutable_span(result);
             call_without_gil([&] { words.histogram(rows, out, positions, threads); });
             return result;
           })
      .def("project", [](const VisualWords& words, const py::array& descriptors,
                         const OrthoProjection& projection, const Array<float>& xy, double width,
                         double height, unsigned threads) {
        const Vectors rows = vectors(descriptors);
        const Positions positions{view(xy), width, height};
        auto result = empty<float>(projection.n_components());
        const auto out = mutable_span(result);
        call_without_gil([&] { words.project(rows, projection, out, positions, threads); });
        return result;
      });
}

}  // namespace featpress::bindings
