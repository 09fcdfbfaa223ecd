#include "featpress/index.hpp"

#include <pybind11/stl/filesystem.h>

#include "input_rows.hpp"
#include "support/memory.hpp"

namespace featpress::bindings {
namespace {

/// File names that are not UTF-8 reach Python with lone surrogates, and are valid ids.
constexpr const char* kUnicodeErrors = "surrogatepass";

/// Holds an argument that is None, an int64 array or a list of str.
class IdArgument {
 public:
  explicit IdArgument(const py::object& ids) {
    if (py::isinstance<py::list>(ids)) {
      for (const py::handle id : ids) {
        const auto bytes = py::reinterpret_steal<py::bytes>(
            PyUnicode_AsEncodedString(id.ptr(), "utf-8", kUnicodeErrors));
        if (!bytes) throw py::error_already_set();
        strings_.emplace_back(bytes);
      }
      view_ = strings_;
    } else if (!ids.is_none()) {
      require(Array<std::int64_t>::check_(ids), "expected a C-ordered int64 array");
      view_ = span(py::reinterpret_borrow<Array<std::int64_t>>(ids));
    }
  }

  const std::optional<Ids>& get() const { return view_; }
  const Ids& get_required() const {
    if (!view_) fail("ids must be given");
    return *view_;
  }

 private:
  std::vector<std::string> strings_;
  std::optional<Ids> view_;
};

template <class T, class... Extents>
Array<T> to_shaped_array(const std::vector<T>& values, Extents... extents) {
  auto array = empty<T>(extents...);
  std::ranges::copy(values, array.mutable_data());
  return array;
}

/// An int64 array, or an object array of str.
template <class... Extents>
py::object to_id_array(const IdList& ids, Extents... extents) {
  if (!ids.are_strings) return to_shaped_array(ids.integers, extents...);
  py::array array(py::dtype("O"), std::vector<std::size_t>{extents...});
  auto* items = static_cast<PyObject**>(array.mutable_data());
  for (const std::string& id : ids.strings) {
    PyObject* const text =
        PyUnicode_DecodeUTF8(id.data(), static_cast<Py_ssize_t>(id.size()), kUnicodeErrors);
    if (!text) throw py::error_already_set();
    Py_XDECREF(std::exchange(*items++, text));
  }
  return array;
}

}  // namespace

void bind_index(py::module_& module) {
  // Every call that takes the index's lock releases the GIL first, since a holder may need it.
  using WithoutGil = py::call_guard<GilRelease>;
  py::class_<Index>(module, "Index")
      .def(py::init(
          [](std::size_t n_features, std::size_t bytes_per_vector, int metric, std::uint64_t seed) {
            return Index(n_features, bytes_per_vector, to_metric(metric), seed);
          }))
      .def_static(
          "fit",
          [](const py::object& rows, std::size_t bytes_per_vector, int metric, std::size_t n_lists,
             std::size_t expected_row_count, std::uint64_t seed, unsigned threads) {
            const InputRows input = view_input_rows(rows);
            const GilRelease release;
            return Index::fit(input, bytes_per_vector,
                              {to_metric(metric), n_lists, expected_row_count, seed}, threads);
          })
      .def_static("count_training_rows",
                  [](std::size_t n_features, std::size_t bytes_per_vector, std::size_t n_lists,
                     std::size_t expected_row_count) {
                    return Index::count_training_rows(n_features, bytes_per_vector,
                                                      {Metric::l2, n_lists, expected_row_count});
                  })
      .def_static("load", &Index::load, WithoutGil())
      .def_static("from_bytes",
                  [](const py::bytes& data) {
                    const auto bytes = span(data);
                    return call_without_gil([&] { return Index::from_bytes(bytes); });
                  })
      .def("write",
           [](const Index& index, const py::function& write) {
             // The pieces are small, so they are joined before each call into Python.
             constexpr std::size_t kPieceBytes = 1 << 20;
             std::vector<std::uint8_t> pending;
             call_without_gil([&] {
               index.write([&](std::span<const std::uint8_t> bytes) {
                 while (pending.size() + bytes.size() >= kPieceBytes) {
                   const auto taken = bytes.first(kPieceBytes - pending.size());
                   pending.insert(pending.end(), taken.begin(), taken.end());
                   bytes = bytes.subspan(taken.size());
                   const py::gil_scoped_acquire acquired;
                   write(to_bytes(pending));
                   pending.clear();
                 }
                 pending.insert(pending.end(), bytes.begin(), bytes.end());
               });
             });
             write(to_bytes(pending));
           })
      .def("clone_empty", &Index::clone_empty, WithoutGil())
      .def_property_readonly("n_features", &Index::n_features)
      .def_property_readonly("bytes_per_vector", &Index::bytes_per_vector)
      .def_property_readonly("metric",
                             [](const Index& index) { return static_cast<int>(index.metric()); })
      .def_property_readonly("n_lists", &Index::n_lists)
      .def_property_readonly("n_transforms", &Index::n_transforms)
      .def_property_readonly("n_probe", &Index::n_probe)
      .def("size", &Index::size, WithoutGil())
      .def("nbytes", &Index::nbytes, WithoutGil())
      .def("list_ids",
           [](const Index& index) {
             const IdList ids = call_without_gil([&] { return index.list_ids(); });
             return to_id_array(ids, ids.integers.size() + ids.strings.size());
           })
      .def("add",
           [](Index& index, const py::object& rows, const py::object& ids, unsigned threads) {
             const InputRows input = view_input_rows(rows);
             const IdArgument given(ids);
             call_without_gil([&] { index.add(input, given.get(), threads); });
           })
      .def("remove",
           [](Index& index, const py::object& ids) {
             const IdArgument given(ids);
             return call_without_gil([&] { return index.remove(given.get_required()); });
           })
      .def("merge", &Index::merge, WithoutGil())
      .def("search",
           [](const Index& index, const py::object& queries, std::size_t k, std::size_t n_probe,
              const py::object& allowed_ids, unsigned threads) {
             const InputRows input = view_input_rows(queries);
             const IdArgument allowed(allowed_ids);
             const std::size_t query_count = count_rows(input);
             const SearchResult result = call_without_gil([&] {
               k = query_count ? k : std::min(k, std::max<std::size_t>(index.size(), 1));
               return index.search(input, k, {n_probe, allowed.get()}, threads);
             });
             const std::size_t width = query_count ? result.starts[1] : k;
             return py::make_tuple(to_shaped_array(result.distances, query_count, width),
                                   to_id_array(result.ids, query_count, width));
           })
      .def("range_search",
           [](const Index& index, const py::object& queries, double radius, std::size_t n_probe,
              const py::object& allowed_ids, unsigned threads) {
             const InputRows input = view_input_rows(queries);
             const IdArgument allowed(allowed_ids);
             const SearchResult result = call_without_gil([&] {
               return index.range_search(input, radius, {n_probe, allowed.get()}, threads);
             });
             return py::make_tuple(result.starts,
                                   to_shaped_array(result.distances, result.distances.size()),
                                   to_id_array(result.ids, result.distances.size()));
           })
      .def("reconstruct", [](const Index& index, const py::object& ids, unsigned threads) {
        const IdArgument given(ids);
        require_memory(
            4.0 * static_cast<double>(py::len(ids)) * static_cast<double>(index.n_features()),
            "the result");
        auto rows = empty<float>(py::len(ids), index.n_features());
        const MatrixView<float> out = mutable_view(rows);
        try {
          call_without_gil([&] { index.reconstruct(given.get_required(), out, threads); });
        } catch (const std::out_of_range& error) {
          throw py::key_error(error.what());
        }
        return rows;
      });
}

}  // namespace featpress::bindings
