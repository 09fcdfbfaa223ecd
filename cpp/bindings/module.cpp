#include "common.hpp"
#include "featpress/errors.hpp"
#include "featpress/instruction_set.hpp"

namespace featpress::bindings {

// One per area, each in the file of that name.
void bind_projection(py::module_& module);
void bind_transforms(py::module_& module);
void bind_neighbors(py::module_& module);
void bind_codec(py::module_& module);
void bind_lbp(py::module_& module);
void bind_visual_words(py::module_& module);
void bind_lossless(py::module_& module);
void bind_archive(py::module_& module);
void bind_support(py::module_& module);
void bind_index(py::module_& module);
void bind_quantizer(py::module_& module);

}  // namespace featpress::bindings

PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) {
  using namespace featpress;
  using namespace featpress::bindings;

  auto& format_error = py::register_exception<FormatError>(module, "FormatError", PyExc_ValueError);
  format_error.attr("__module__") = "featpress";
  format_error.attr("__doc__") = "Stored bytes are corrupt, of another kind or from another model.";
  py::register_exception<OutlierError>(module, "OutlierError", PyExc_ValueError);

  module.def("instruction_sets", instruction_sets,
             "The kernel sets that this CPU can run, slowest first.");
  module.def("instruction_set", instruction_set, "The kernel set in use.");
  module.def("set_instruction_set", set_instruction_set, "name"_a,
             "Force one of instruction_sets() on the whole process.");
  bind_support(module);
  bind_transforms(module);
  bind_neighbors(module);
  bind_codec(module);
  bind_lbp(module);
  bind_visual_words(module);
  bind_projection(module);
  bind_lossless(module);
  bind_archive(module);
  bind_index(module);
  bind_quantizer(module);
}
