#include "featpress/lbp.hpp"

#include <algorithm>

#include "common.hpp"

namespace featpress::bindings {
namespace {

LbpMapping parse_mapping(std::string_view name) {
  if (name == "ror") return LbpMapping::ror;
  if (name == "uniform") return LbpMapping::uniform;
  if (name == "nri_uniform") return LbpMapping::nri_uniform;
  require(name == "default", "mapping must be 'default', 'ror', 'uniform' or 'nri_uniform', got '",
          name, "'");
  return LbpMapping::plain;
}

template <class T>
void append_stack(const py::array& stack, std::vector<Image>& images) {
  require(Array<T>::check_(stack) && stack.ndim() == 3,
          "expected a C-ordered 3-D array of a supported dtype");
  const auto rows = static_cast<std::size_t>(stack.shape(1));
  const auto cols = static_cast<std::size_t>(stack.shape(2));
  const auto* pixels = static_cast<const T*>(stack.data());
  for (py::ssize_t i = 0; i < stack.shape(0); ++i, pixels += rows * cols) {
    images.emplace_back(MatrixView<const T>{pixels, rows, cols});
  }
}

using Stacks = std::vector<py::array>;

std::vector<Image> images_of(const Stacks& stacks) {
  std::vector<Image> images;
  for (const py::array& stack : stacks) {
    switch (stack.itemsize()) {
      case 1:
        append_stack<std::uint8_t>(stack, images);
        break;
      case 2:
        append_stack<std::uint16_t>(stack, images);
        break;
      case 4:
        append_stack<float>(stack, images);
        break;
      default:
        append_stack<double>(stack, images);
    }
  }
  return images;
}

template <class T>
Array<T> histogram(const LBP& lbp, const Stacks& stacks, unsigned threads) {
  const std::vector<Image> images = images_of(stacks);
  auto result = empty<T>(images.size(), lbp.n_features());
  const auto out = mutable_view(result);
  call_without_gil([&] { lbp.histogram(images, out, threads); });
  return result;
}

}  // namespace

void bind_lbp(py::module_& module) {
  py::class_<LBP>(module, "LBP")
      .def(py::init([](std::size_t points, double radius, std::string_view mapping,
                       std::size_t grid_rows, std::size_t grid_cols, bool normalize, bool sqrt) {
        return LBP({points, radius, parse_mapping(mapping), grid_rows, grid_cols, normalize, sqrt});
      }))
      .def_property_readonly("n_bins", &LBP::n_bins)
      .def_property_readonly("n_features", &LBP::n_features)
      .def("codes",
           [](const LBP& lbp, const py::array& stack) {
             const Image image = images_of({stack}).at(0);
             // A too small image gets an empty result, and then the core's error.
             const auto border = static_cast<py::ssize_t>(2 * lbp.margin());
             auto result = empty<std::uint32_t>(std::max(stack.shape(1), border) - border,
                                                std::max(stack.shape(2), border) - border);
             const auto out = mutable_view(result);
             call_without_gil([&] { lbp.codes(image, out); });
             return result;
           })
      .def("counts", histogram<std::int64_t>)
      .def("histogram", histogram<float>)
      .def("project", [](const LBP& lbp, const Stacks& stacks, const OrthoProjection& projection,
                         unsigned threads) {
        const std::vector<Image> images = images_of(stacks);
        auto result = empty<float>(images.size(), projection.n_components());
        const auto out = mutable_view(result);
        call_without_gil([&] { lbp.project(images, projection, out, threads); });
        return result;
      });
}

}  // namespace featpress::bindings
