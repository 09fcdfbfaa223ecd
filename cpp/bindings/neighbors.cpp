#include "vectors.hpp"

namespace featpress::bindings {
namespace {

Metric parse_metric(std::string_view name) {
  if (name == "ip") return Metric::ip;
  if (name == "cosine") return Metric::cosine;
  require(name == "l2", "metric must be 'l2', 'ip' or 'cosine', got '", name, "'");
  return Metric::l2;
}

}  // namespace

void bind_neighbors(py::module_& module) {
  py::class_<NeighborSearch>(module, "NeighborSearch")
      .def(py::init([](const py::array& queries, std::size_t k, std::string_view metric) {
             return NeighborSearch(vectors(queries), k, parse_metric(metric));
           }),
           py::keep_alive<1, 2>())
      .def("add",
           [](NeighborSearch& search, const py::array& rows, unsigned threads) {
             const Vectors input = vectors(rows);
             call_without_gil([&] { search.add(input, threads); });
           })
      .def("result", [](const NeighborSearch& search) {
        auto distances = empty<double>(search.n_queries(), search.n_neighbors());
        auto indices = empty<std::int64_t>(search.n_queries(), search.n_neighbors());
        const auto distance_view = mutable_view(distances);
        const auto index_view = mutable_view(indices);
        call_without_gil([&] { search.result(distance_view, index_view); });
        return py::make_tuple(distances, indices);
      });

  module.def("match", [](const py::array& descriptors, const py::array& others, double ratio,
                         bool mutual, unsigned threads) {
    const Vectors first = vectors(descriptors);
    const Vectors second = vectors(others);
    const auto matches =
        call_without_gil([&] { return match(first, second, ratio, mutual, threads); });
    auto pairs = empty<std::int64_t>(matches.size(), 2);
    std::int64_t* out = pairs.mutable_data();
    for (const Match& pair : matches) {
      *out++ = pair.descriptor;
      *out++ = pair.other;
    }
    return pairs;
  });
}

}  // namespace featpress::bindings
