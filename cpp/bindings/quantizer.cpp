#include "featpress/quantizer.hpp"

#include "input_rows.hpp"
#include "support/memory.hpp"

namespace featpress::bindings {
namespace {

template <class T>
Array<T> allocate_result(std::size_t row_count, std::size_t column_count) {
  require_memory(sizeof(T) * static_cast<double>(row_count) * static_cast<double>(column_count),
                 "the result");
  return empty<T>(row_count, column_count);
}

}  // namespace

void bind_quantizer(py::module_& module) {
  py::class_<Quantizer>(module, "Quantizer")
      .def(py::init<std::size_t, std::size_t, std::uint64_t>())
      .def_static("fit",
                  [](const py::object& rows, std::size_t bytes_per_vector, std::uint64_t seed,
                     unsigned threads) {
                    const InputRows input = view_input_rows(rows);
                    return call_without_gil(
                        [&] { return Quantizer::fit(input, bytes_per_vector, seed, threads); });
                  })
      .def_static("from_bytes",
                  [](const py::bytes& data) { return Quantizer::from_bytes(span(data)); })
      .def("to_bytes", [](const Quantizer& quantizer) { return to_bytes(quantizer.to_bytes()); })
      .def_property_readonly("n_features", &Quantizer::n_features)
      .def_property_readonly("bytes_per_vector", &Quantizer::bytes_per_vector)
      .def_property_readonly("seed", &Quantizer::seed)
      .def_property_readonly("n_transforms", &Quantizer::n_transforms)
      .def_property_readonly("n_components", &Quantizer::n_components)
      .def("encode",
           [](const Quantizer& quantizer, const py::object& rows, bool is_projected,
              unsigned threads) {
             const InputRows input = view_input_rows(rows);
             auto codes =
                 allocate_result<std::uint8_t>(count_rows(input), quantizer.bytes_per_vector());
             const auto out = mutable_view(codes);
             const auto encode = is_projected ? &Quantizer::encode_projected : &Quantizer::encode;
             call_without_gil([&] { (quantizer.*encode)(input, out, threads); });
             return codes;
           })
      .def("decode",
           [](const Quantizer& quantizer, const Array<std::uint8_t>& codes, bool is_projected,
              unsigned threads) {
             const auto input = view(codes);
             auto rows = allocate_result<float>(
                 input.rows, is_projected ? quantizer.n_components() : quantizer.n_features());
             const auto out = mutable_view(rows);
             const auto decode = is_projected ? &Quantizer::decode_projected : &Quantizer::decode;
             call_without_gil([&] { (quantizer.*decode)(input, out, threads); });
             return rows;
           })
      .def("compute_distances", [](const Quantizer& quantizer, const py::object& queries,
                                   const Array<std::uint8_t>& codes, int metric, unsigned threads) {
        const InputRows input = view_input_rows(queries);
        const auto coded = view(codes);
        auto distances = allocate_result<double>(count_rows(input), coded.rows);
        const auto out = mutable_view(distances);
        call_without_gil(
            [&] { quantizer.compute_distances(input, coded, to_metric(metric), out, threads); });
        return distances;
      });
}

}  // namespace featpress::bindings
