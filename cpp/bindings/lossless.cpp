#include "codec/lossless/lossless_codec.hpp"
#include "common.hpp"

namespace featpress::bindings {

void bind_lossless(py::module_& module) {
  using lossless::LosslessCodec;
  using Bytes = Array<std::uint8_t>;
  py::class_<LosslessCodec>(module, "LosslessCodec",
                            "The coder of lossless archive blocks. Rows are passed as their bytes.")
      .def_static(
          "fit",
          [](std::uint8_t kind, std::size_t element_size, std::size_t n_features,
             const Bytes& sample, std::uint64_t total_row_count) {
            const lossless::RowFormat format{lossless::ElementKind{kind}, element_size, n_features};
            const auto rows = span(sample);
            return call_without_gil(
                [&] { return LosslessCodec::fit(format, rows, total_row_count); });
          },
          "kind"_a, "element_size"_a, "n_features"_a, "sample"_a, "total_row_count"_a)
      .def_static(
          "from_bytes",
          [](const py::bytes& model) { return LosslessCodec::from_bytes(span(model)); }, "model"_a)
      .def("to_bytes", [](const LosslessCodec& codec) { return to_bytes(codec.to_bytes()); })
      .def_property_readonly("row_size",
                             [](const LosslessCodec& codec) { return codec.format().row_size(); })
      .def_property_readonly("block_row_count", &LosslessCodec::get_block_row_count)
      .def(
          "encode",
          [](const LosslessCodec& codec, const Bytes& rows) {
            const auto input = span(rows);
            return to_bytes(call_without_gil([&] { return codec.encode(input); }));
          },
          "rows"_a)
      .def(
          "decode",
          [](const LosslessCodec& codec, const py::bytes& block, std::size_t row_count) {
            auto rows = empty<std::uint8_t>(row_count, codec.format().row_size());
            const auto input = span(block);
            const auto output = mutable_span(rows);
            call_without_gil([&] { codec.decode(input, output); });
            return rows;
          },
          "block"_a, "row_count"_a);
}

}  // namespace featpress::bindings
