// Rows cross this boundary as flat uint8 arrays, since pybind11 has no type for some of the dtypes.
#include <cerrno>
#include <filesystem>
#include <optional>
#include <tuple>

#include "archive/container_writer.hpp"
#include "archive/image_table.hpp"
#include "archive/reader.hpp"
#include "archive/stream_chunk.hpp"
#include "common.hpp"

namespace featpress::bindings {
namespace {

using namespace archive;
using ByteArray = Array<std::uint8_t>;

/// A LosslessCodec for the rows of a RowLayout.
struct LosslessCoder {
  lossless::LosslessCodec codec;
};

using ArrayTuple =
    std::tuple<std::uint8_t, std::uint64_t, std::uint8_t, bool, bool, std::vector<std::uint64_t>>;
using ImageTuple = std::tuple<py::bytes, std::uint64_t, std::uint64_t, std::optional<ArrayTuple>,
                              std::optional<ArrayTuple>>;

ElementType to_element_type(std::uint8_t code) {
  ByteReader reader({&code, 1}, "element type");
  return read_element_type(reader);
}

std::optional<StoredArray> to_stored_array(const std::optional<ArrayTuple>& tuple) {
  if (!tuple) return std::nullopt;
  const auto& [stream, offset, type, is_big_endian, is_column_major, shape] = *tuple;
  return StoredArray{stream, offset, to_element_type(type), is_big_endian, is_column_major, shape};
}

std::optional<ArrayTuple> to_tuple(const std::optional<StoredArray>& array) {
  if (!array) return std::nullopt;
  const auto& [stream, offset, type, is_big_endian, is_column_major, shape] = *array;
  return ArrayTuple(stream, offset, static_cast<std::uint8_t>(type), is_big_endian, is_column_major,
                    shape);
}

/// `array` has one row (first, count) per range.
std::vector<RowRange> to_ranges(const Array<std::int64_t>& array) {
  const auto pairs = view(array);
  require_shape("ranges", pairs, pairs.rows, 2);
  std::vector<RowRange> ranges;
  ranges.reserve(pairs.rows);
  for (std::size_t i = 0; i < pairs.rows; ++i)
    ranges.push_back(
        {static_cast<std::uint64_t>(pairs(i, 0)), static_cast<std::uint64_t>(pairs(i, 1))});
  return ranges;
}

ByteSpan view_rows(const RowLayout& layout, const ByteArray& rows) {
  const ByteSpan bytes = span(rows);
  require(layout.row_size() > 0 && bytes.size() % layout.row_size() == 0, "expected rows of ",
          layout.row_size(), " bytes, got ", bytes.size(), " bytes");
  return bytes;
}

lossless::RowFormat get_format(const RowLayout& layout) {
  return get_row_format(layout.element_type, layout.n_features);
}

void translate_file_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  } catch (const FormatError& error) {  // Its message may hold a file name that is not UTF-8.
    py::set_error(py::module_::import("featpress._core").attr("FormatError"),
                  py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(error.what())));
  }
}

void bind_coders(py::module_& module) {
  py::class_<RowLayout>(module, "RowLayout")
      .def(py::init([](std::uint8_t type, std::size_t n_features, double norm) {
        return RowLayout{to_element_type(type), n_features, norm};
      }))
      .def_property_readonly(
          "element_type",
          [](const RowLayout& layout) { return static_cast<int>(layout.element_type); })
      .def_readonly("n_features", &RowLayout::n_features)
      .def_readonly("norm", &RowLayout::norm);

  py::class_<Conditioning>(module, "Conditioning")
      .def_static(
          "fit",
          [](const RowLayout& layout, const ByteArray& sample, double step, bool allow_offsets) {
            return call_without_gil([&, rows = view_rows(layout, sample)] {
              return Conditioning::fit(layout, rows, step, allow_offsets);
            });
          })
      .def_readwrite("exact_columns", &Conditioning::exact_columns)
      .def("apply", [](const Conditioning& conditioning, const RowLayout& layout,
                       const ByteArray& array) {
        require(layout.n_features == conditioning.centers.size(), "the layout has another width");
        const ConditionedRows result = call_without_gil(
            [&, rows = view_rows(layout, array)] { return conditioning.apply(layout, rows, 0); });
        return py::make_tuple(to_array(result.values), to_array(result.has_norm));
      });

  py::class_<LossyBlock>(module, "LossyBlock")
      .def_property_readonly("data", [](const LossyBlock& block) { return to_bytes(block.bytes); })
      .def_readonly("exact_size", &LossyBlock::exact_size)
      .def_readonly("side_size", &LossyBlock::side_size)
      .def_readonly("exact_cell_count", &LossyBlock::exact_cell_count)
      .def_readonly("squared_error", &LossyBlock::squared_error)
      .def_readonly("energy", &LossyBlock::energy)
      .def_property_readonly("row_errors",
                             [](const LossyBlock& block) { return to_array(block.row_errors); });

  py::class_<LossyCoder>(module, "LossyCoder")
      .def(py::init<const RowLayout&, DescriptorCodec, Conditioning>())
      .def_static("from_bytes",
                  [](const RowLayout& layout, const py::bytes& data) {
                    return call_without_gil(
                        [&, bytes = span(data)] { return LossyCoder::from_bytes(layout, bytes); });
                  })
      .def("to_bytes",
           [](const LossyCoder& coder) {
             return to_bytes(call_without_gil([&] { return coder.to_bytes(); }));
           })
      .def_property_readonly("codec", [](const LossyCoder& coder) { return coder.codec(); })
      .def_property_readonly("conditioning", &LossyCoder::conditioning)
      .def("encode",
           [](const LossyCoder& coder, const ByteArray& array, double step) {
             return call_without_gil(
                 [&, rows = view_rows(coder.layout(), array)] { return coder.encode(rows, step); });
           })
      .def("erase_rows",
           [](const LossyCoder& coder, const py::bytes& data, const ByteArray& is_kept) {
             return call_without_gil([&, block = span(data), flags = span(is_kept)] {
               return coder.erase_rows(block, flags);
             });
           })
      .def("decode", [](const LossyCoder& coder, const py::bytes& data, ByteArray out) {
        const std::size_t row_count =
            view_rows(coder.layout(), out).size() / coder.layout().row_size();
        call_without_gil([&, block = span(data), rows = out.mutable_data()] {
          coder.decode(block, row_count, list_row_indices(row_count), rows);
        });
      });

  py::class_<LosslessCoder>(module, "LosslessCoder")
      .def(py::init([](const RowLayout& layout) {
        return LosslessCoder{lossless::LosslessCodec(get_format(layout))};
      }))
      .def("decode",
           [](const LosslessCoder& coder, const py::bytes& data, ByteArray out) {
             call_without_gil([&, block = span(data), rows = mutable_span(out)] {
               coder.codec.decode(block, rows);
             });
           })
      .def_static("get_sample_row_count",
                  [](const RowLayout& layout) {
                    return lossless::LosslessCodec::get_sample_row_count(get_format(layout));
                  })
      .def_static("fit",
                  [](const RowLayout& layout, const ByteArray& sample, std::uint64_t row_count) {
                    return call_without_gil([&, rows = view_rows(layout, sample)] {
                      return LosslessCoder{
                          lossless::LosslessCodec::fit(get_format(layout), rows, row_count)};
                    });
                  })
      .def_property_readonly(
          "block_row_count",
          [](const LosslessCoder& coder) { return coder.codec.get_block_row_count(); })
      .def("to_bytes", [](const LosslessCoder& coder) { return to_bytes(coder.codec.to_bytes()); })
      .def("encode", [](const LosslessCoder& coder, const ByteArray& array) {
        return to_bytes(
            call_without_gil([&, rows = span(array)] { return coder.codec.encode(rows); }));
      });
}

void bind_reader(py::module_& module) {
  py::class_<Reader>(module, "ArchiveReader")
      .def(py::init([](const std::string& path) {
        return call_without_gil([&] { return std::make_unique<Reader>(path); });
      }))
      .def_property_readonly("version",
                             [](const Reader& reader) { return reader.directory().version; })
      .def_property_readonly("layout",
                             [](const Reader& reader) { return reader.directory().layout; })
      .def_property_readonly("size", [](const Reader& reader) { return reader.directory().size; })
      .def_property_readonly(
          "has_corrupt_slot",
          [](const Reader& reader) { return reader.directory().has_corrupt_slot; })
      .def_property_readonly(
          "manifest", [](const Reader& reader) { return py::bytes(reader.directory().manifest); })
      .def_property_readonly("row_count",
                             [](const Reader& reader) { return reader.row_map().row_count(); })
      .def("get_entries",
           [](const Reader& reader, std::uint8_t section) {
             const auto& chunks = reader.directory().sections[section];
             return to_bytes(view_records(chunks.data(), chunks.size()));
           })
      .def("read_chunk",
           [](const Reader& reader, std::uint8_t section, std::size_t index) {
             return to_bytes(call_without_gil([&] { return reader.read_chunk(section, index); }));
           })
      .def("get_lossy_coder",
           [](const Reader& reader, std::size_t index) {
             return call_without_gil([&] { return reader.get_lossy_coder(index); });
           })
      .def("get_lossless_coder",
           [](const Reader& reader, std::size_t index) {
             return call_without_gil(
                 [&] { return LosslessCoder{reader.get_lossless_codec(index)}; });
           })
      .def("locate",
           [](const Reader& reader, const Array<std::int64_t>& ranges) {
             const std::vector<BlockRange> located = reader.row_map().locate(to_ranges(ranges));
             auto result = empty<std::int64_t>(located.size(), 3);
             std::int64_t* out = result.mutable_data();
             for (const BlockRange& range : located) {
               for (const std::size_t value : {range.block, range.first, range.count})
                 *out++ = static_cast<std::int64_t>(value);
             }
             return result;
           })
      .def("read_rows",
           [](const Reader& reader, const Array<std::int64_t>& array, ByteArray out,
              unsigned threads) {
             const std::vector<RowRange> ranges = to_ranges(array);
             std::uint64_t row_count = 0;
             for (const RowRange& range : ranges) row_count += range.count;
             require(span(out).size() == row_count * reader.directory().layout.row_size(),
                     "out must hold ", row_count, " rows");
             call_without_gil(
                 [&, rows = out.mutable_data()] { reader.read_rows(ranges, rows, threads); });
           })
      .def("read_image_table", [](const Reader& reader) {
        std::vector<ImageTuple> images;
        for (const auto& [name, rows, keypoints, descriptors] : read_image_table(reader))
          images.emplace_back(name, rows.first, rows.count, to_tuple(keypoints),
                              to_tuple(descriptors));
        return images;
      });
}

void bind_writer(py::module_& module) {
  py::class_<ContainerWriter>(module, "ContainerWriter")
      .def(py::init([](const std::string& path) {
        return call_without_gil([&] { return std::make_unique<ContainerWriter>(path); });
      }))
      .def_property_readonly("size", &ContainerWriter::get_size)
      .def(
          "add",
          [](ContainerWriter& writer, std::uint8_t section, const py::bytes& data,
             std::uint32_t row_count, std::uint8_t codec, std::uint16_t model) {
            call_without_gil([&, bytes = span(data)] {
              writer.add({section, static_cast<BlockCodec>(codec), model, row_count}, bytes);
            });
          },
          "section"_a, "data"_a, "row_count"_a = 0, "codec"_a = 0, "model"_a = 0)
      .def("commit",
           [](ContainerWriter& writer, const RowLayout& layout, const std::string& manifest) {
             call_without_gil([&] { writer.commit(layout, manifest); });
           })
      .def("roll_back", &ContainerWriter::roll_back);

  module.def("encode_row_map",
             [](std::uint64_t stored_row_count, const Array<std::int64_t>& ranges) {
               return to_bytes(RowMap::encode(stored_row_count, to_ranges(ranges)));
             });
  module.def("encode_image_table", [](const std::vector<ImageTuple>& tuples) {
    std::vector<ImageEntry> images;
    images.reserve(tuples.size());
    for (const auto& [name, first, count, keypoints, descriptors] : tuples)
      images.push_back(
          {name, {first, count}, to_stored_array(keypoints), to_stored_array(descriptors)});
    return to_bytes(encode_image_table(images));
  });
  module.def("pack_stream_chunk", [](const py::bytes& data, std::size_t record_size) {
    return to_bytes(call_without_gil(
        [&, records = span(data)] { return pack_stream_chunk(records, record_size); }));
  });
  module.def("unpack_stream_chunk", [](const py::bytes& data) {
    return to_bytes(call_without_gil([chunk = span(data)] { return unpack_stream_chunk(chunk); }));
  });
}

}  // namespace

void bind_archive(py::module_& module) {
  py::register_local_exception_translator(translate_file_error);
  module.attr("ARCHIVE_MAGIC") = py::bytes(kMagic);
  module.attr("STREAM_CHUNK_SIZE") = kStreamChunkSize;
  module.attr("MAX_BLOCK_SIZE") = kMaxBlockSize;
  bind_coders(module);
  bind_reader(module);
  bind_writer(module);
}

}  // namespace featpress::bindings
