#include <optional>

#include "codec/entropy/codec_fit.hpp"
#include "featpress/descriptor_codec.hpp"
#include "support/memory.hpp"
#include "vectors.hpp"

namespace featpress::bindings {
namespace {

Descriptors view_descriptors(const py::array& array) {
  if (array.itemsize() == 1) return view_as<std::uint8_t>(array);
  return view_as<float>(array);
}

DescriptorCodec fit(const py::array& array, const Array<std::int64_t>& row_indices,
                    std::uint64_t seed, bool refine, int goal, bool allow_outliers,
                    std::optional<std::size_t> expected_row_count,
                    std::optional<std::size_t> n_transforms, std::optional<std::size_t> height,
                    const py::function& merge, unsigned threads) {
  const auto call_merge = [&merge](const PartitionTree& tree, std::size_t count) {
    const py::gil_scoped_acquire acquired;
    return merge(PartitionTree(tree), count).cast<std::vector<std::int32_t>>();
  };
  const std::span indices = span(row_indices);
  const mixture::Rows rows(view_descriptors(array), {indices.begin(), indices.end()});
  return call_without_gil([&] {
    return DescriptorCodec::from_bytes(
        codec::fit_model(rows,
                         {seed, refine, static_cast<Goal>(goal), allow_outliers, expected_row_count,
                          n_transforms, height, call_merge},
                         threads));
  });
}

Array<float> decode(const DescriptorCodec& codec, const py::bytes& data,
                    const std::optional<Array<std::int64_t>>& rows, unsigned threads) {
  const auto blob = span(data);
  const auto row_indices = rows ? std::optional(span(*rows)) : std::nullopt;
  const std::size_t count =
      row_indices ? row_indices->size() : call_without_gil([&] { return codec.count(blob); });
  require_memory(4.0 * count * codec.n_features(), "decoding this blob");
  auto result = empty<float>(count, codec.n_features());
  const auto out = mutable_view(result);
  call_without_gil([&] {
    row_indices ? codec.decode(blob, *row_indices, out, threads) : codec.decode(blob, out, threads);
  });
  return result;
}

}  // namespace

void bind_codec(py::module_& module) {
  using Codec = const DescriptorCodec&;
  module.attr("MAX_FEATURES") = DescriptorCodec::kMaxFeatures;
  module.attr("MAX_CLUSTERS") = DescriptorCodec::kMaxClusters;
  module.def("check_rate", Rate::validate);
  py::class_<DescriptorCodec>(module, "DescriptorCodec")
      .def_static("plan",
                  [](std::size_t n_rows, std::size_t n_features) {
                    const FitPlan plan = DescriptorCodec::plan(n_rows, n_features);
                    return std::pair(plan.n_rows, plan.n_transforms);
                  })
      .def_static("fit", fit)
      .def_static("from_bytes",
                  [](const py::bytes& data) {
                    return call_without_gil(
                        [bytes = span(data)] { return DescriptorCodec::from_bytes(bytes); });
                  })
      .def("to_bytes",
           [](Codec codec) { return to_bytes(call_without_gil([&] { return codec.to_bytes(); })); })
      .def_property_readonly("n_features", &DescriptorCodec::n_features)
      .def_property_readonly("n_transforms", &DescriptorCodec::n_transforms)
      .def_property_readonly("identity", &DescriptorCodec::identity)
      .def("encode",
           [](Codec codec, const py::array& array, double bytes_per_vector, double step,
              bool allow_outliers, unsigned threads) {
             return to_bytes(call_without_gil([&, rows = view_descriptors(array)] {
               return codec.encode(rows, {bytes_per_vector, step, allow_outliers}, threads);
             }));
           })
      .def("step_for",
           [](Codec codec, const py::array& array, double bytes_per_vector, bool allow_outliers,
              std::size_t block_rows, std::size_t block_overhead, unsigned threads) {
             return call_without_gil([&, rows = view_descriptors(array)] {
               return codec.step_for(rows, {bytes_per_vector, 0, allow_outliers},
                                     {block_rows, block_overhead}, threads);
             });
           })
      .def("count",
           [](Codec codec, const py::bytes& data) {
             return call_without_gil([&, blob = span(data)] { return codec.count(blob); });
           })
      .def("decode", decode)
      .def(
          "pack_query",
          [](Codec codec, const Array<float>& keypoints, const py::array& array, std::size_t budget,
             double precision, bool sizes, bool angles, double bytes_per_vector) {
            const Packet packet =
                call_without_gil([&, points = view(keypoints), rows = view_descriptors(array)] {
                  return codec.pack_query(points, rows, budget,
                                          {precision, sizes, angles, bytes_per_vector});
                });
            return py::make_tuple(to_bytes(packet.bytes), to_array(packet.rows));
          })
      .def("unpack_query", [](Codec codec, const py::bytes& data) {
        const Query query =
            call_without_gil([&, packet = span(data)] { return codec.unpack_query(packet); });
        return py::make_tuple(to_array(query.xy), to_array(query.descriptors),
                              to_array(query.sizes), to_array(query.angles));
      });
}

}  // namespace featpress::bindings
