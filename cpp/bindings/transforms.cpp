#include "common.hpp"
#include "featpress/local_transforms.hpp"
#include "featpress/partition_tree.hpp"

namespace featpress::bindings {
namespace {

// A read-only array over a tree's storage, which keeps the tree alive.
template <class T>
py::array stored(const PartitionTree& tree, const T* data, std::vector<std::size_t> shape) {
  shape.insert(shape.begin(), tree.n_nodes());
  Array<T> array(shape, data, py::cast(&tree));
  array.attr("setflags")("write"_a = false);
  return array;
}

template <class T>
void bind_rows(py::class_<PartitionTree>& trees, py::class_<LocalTransforms>& transforms) {
  trees.def_static("fit", [](const Array<T>& array, unsigned height, unsigned threads) {
    const auto rows = view(array);
    return call_without_gil([&] { return PartitionTree::fit(rows, height, threads); });
  });
  trees.def("route", [](const PartitionTree& tree, const Array<T>& array, unsigned threads) {
    const auto rows = view(array);
    auto leaves = empty<std::int32_t>(rows.rows);
    call_without_gil([&, out = mutable_span(leaves)] { tree.route(rows, out, threads); });
    return leaves;
  });
  transforms.def("transform", [](const LocalTransforms& local, const Array<T>& array,
                                 std::size_t dims, unsigned threads) {
    const auto rows = view(array);
    auto ids = empty<std::int32_t>(rows.rows);
    auto coefficients = empty<float>(rows.rows, dims);
    call_without_gil([&, leaves = mutable_span(ids), out = mutable_view(coefficients)] {
      local.transform(rows, leaves, out, threads);
    });
    return py::make_tuple(ids, coefficients);
  });
}

}  // namespace

void bind_transforms(py::module_& module) {
  using Tree = const PartitionTree&;
  py::class_<PartitionTree> trees(module, "PartitionTree");
  trees.def("n_features", &PartitionTree::n_features)
      .def("height", &PartitionTree::height)
      .def("counts",
           [](Tree tree) {
             auto counts = empty<std::int64_t>(tree.n_nodes());
             for (std::size_t i = 0; i < tree.n_nodes(); ++i) counts.mutable_at(i) = tree.count(i);
             return counts;
           })
      .def("means",
           [](Tree tree) { return stored(tree, tree.mean(0).data(), {tree.n_features()}); })
      .def("variances",
           [](Tree tree) { return stored(tree, tree.variances(0).data(), {tree.n_features()}); })
      .def("axes",
           [](Tree tree) {
             return stored(tree, tree.axes(0).data, {tree.n_features(), tree.n_features()});
           })
      .def("to_bytes",
           [](Tree tree) { return to_bytes(call_without_gil([&] { return tree.to_bytes(); })); })
      .def_static("from_bytes", [](const py::bytes& data) {
        return call_without_gil([bytes = span(data)] { return PartitionTree::from_bytes(bytes); });
      });

  py::class_<LocalTransforms> transforms(module, "LocalTransforms");
  transforms
      .def(py::init([](Tree tree, const Array<std::int32_t>& nodes) {
        return LocalTransforms(tree, span(nodes));
      }))
      .def("inverse_transform", [](const LocalTransforms& local, const Array<std::int32_t>& ids,
                                   const Array<float>& coefficients, unsigned threads) {
        auto rows = empty<float>(ids.size(), local.tree().n_features());
        call_without_gil(
            [&, leaves = span(ids), in = view(coefficients), out = mutable_view(rows)] {
              local.inverse_transform(leaves, in, out, threads);
            });
        return rows;
      });

  bind_rows<float>(trees, transforms);
  bind_rows<std::uint8_t>(trees, transforms);
}

}  // namespace featpress::bindings
