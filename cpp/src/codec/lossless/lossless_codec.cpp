#include "codec/lossless/lossless_codec.hpp"

#include <algorithm>
#include <bit>

#include "codec/lossless/block_coder.hpp"
#include "codec/lossless/repeated_rows.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr FrameKind kModelFrame{"FPLM", 1, "lossless model"};
constexpr RowFormat kReferenceFormat{ElementKind::unsigned_integer, sizeof(std::uint32_t), 1};
constexpr std::size_t kBlockSize = 128 << 10;

enum class SectionTag : std::uint8_t {
  none = 0,
  column_groups = 1,
  prediction = 2,
  row_dictionary = 3,
  first_ignorable = 128,  ///< Readers skip this and later tags if they do not know them.
};

template <class Error>
void validate_format(RowFormat format) {
  const std::size_t size = format.element_size;
  if (format.kind > ElementKind::bfloat16 || !std::has_single_bit(size) || size > 8 ||
      (format.kind == ElementKind::ieee_float && size == 1) ||
      (format.kind == ElementKind::bfloat16 && size != 2)) {
    fail<Error>("element kind ", static_cast<int>(format.kind), " with element_size=", size,
                " is not a valid row format");
  }
  if (format.n_features < 1 || format.n_features > RowFormat::kMaxFeatures) {
    fail<Error>("n_features must be from 1 to ", RowFormat::kMaxFeatures, ", got ",
                format.n_features);
  }
}

void require_whole_rows(const char* name, RowFormat format, std::size_t size) {
  require(size % format.row_size() == 0, name, " has ", size,
          " bytes, which is not a multiple of the row size ", format.row_size());
}

std::size_t compute_block_row_count(RowFormat format, bool is_predictive) {
  if (is_predictive) return round_up(kBlockSize / format.n_features, kernels::lossless::kLaneCount);
  return std::max<std::size_t>(1, kBlockSize / format.row_size());
}

/// Appends a section unless `body` is empty.
void write_section(SectionTag tag, const ByteWriter& body, ByteWriter& writer) {
  if (body.bytes.empty()) return;
  writer.put(static_cast<std::uint8_t>(tag));
  writer.put_varint(body.bytes.size());
  writer.put_array(body.bytes.data(), body.bytes.size());
}

ByteWriter write_format(RowFormat format) {
  ByteWriter payload;
  payload.put(static_cast<std::uint8_t>(format.kind));
  payload.put(static_cast<std::uint8_t>(format.element_size));
  payload.put_varint(format.n_features);
  return payload;
}

/// The coded bytes per row of a few blocks from across `sample`, of the predictive coder's size.
double measure_row_size(const BlockCoder& coder, RowFormat format, Bytes sample) {
  const std::size_t row_size = format.row_size(), row_count = sample.size() / row_size;
  const std::size_t block_row_count = std::min(row_count, compute_block_row_count(format, true));
  const std::size_t block_count = std::min<std::size_t>(row_count / block_row_count, 3);
  ByteWriter blocks;
  for (std::size_t i = 0; i < block_count; ++i) {
    coder.encode(
        sample.subspan(i * (row_count / block_count) * row_size, block_row_count * row_size),
        blocks);
  }
  return static_cast<double>(blocks.bytes.size()) /
         static_cast<double>(block_count * block_row_count);
}

/// Gives `coder` a predictive model if that saves bytes, and returns the model's section.
ByteWriter add_prediction(RowFormat format, Bytes sample, std::uint64_t total_row_count,
                          BlockCoder& coder) {
  if (sample.empty() || format.n_features < 2 || format.n_features > kMaxModelColumns) return {};
  auto alphabet = SymbolAlphabet::fit(format, sample);
  if (!alphabet) return {};
  auto model = PredictiveModel::fit(sample, *alphabet, format.n_features, total_row_count);
  ByteWriter section;
  alphabet->write(section);
  model.write(section);
  BlockCoder candidate = coder;
  candidate.alphabet = std::move(alphabet);
  candidate.predictive = std::make_shared<PredictiveCoder>(std::move(model));
  const double model_share =
      static_cast<double>(section.bytes.size()) / static_cast<double>(total_row_count);
  // The predictive coder is several times slower, so it must save 1%.
  if (measure_row_size(candidate, format, sample) + model_share >
      0.99 * measure_row_size(coder, format, sample)) {
    return {};
  }
  coder = std::move(candidate);
  return section;
}

std::vector<std::uint8_t> read_shared_rows(ByteReader& reader, RowFormat format,
                                           const BlockCoder& coder) {
  const std::uint64_t row_count = reader.get_varint();
  require_format(row_count <= RowDictionary::kMaxSize / format.row_size() &&
                     RowDictionary::is_supported(format.row_size()),
                 kCorruptData, "a row dictionary of ", row_count, " rows of ", format.row_size(),
                 " bytes is out of range");
  std::vector<std::uint8_t> rows(row_count * format.row_size());
  coder.decode(BlockKind{reader.get<std::uint8_t>()}, reader, rows);
  return rows;
}

}  // namespace

struct Model {
  Model(RowFormat row_format, BlockCoder block_coder, std::vector<std::uint8_t> shared_rows,
        std::vector<std::uint8_t> serialized)
      : format(row_format),
        coder(std::move(block_coder)),
        dictionary(std::move(shared_rows), format.row_size()),
        bytes(std::move(serialized)) {}

  RowFormat format;
  BlockCoder coder;
  RowDictionary dictionary;
  std::vector<std::uint8_t> bytes;
};

LosslessCodec::LosslessCodec(RowFormat format) : LosslessCodec(fit(format, {}, 0)) {}

LosslessCodec LosslessCodec::fit(RowFormat format, Bytes sample, std::uint64_t total_row_count) {
  validate_format<std::invalid_argument>(format);
  require_whole_rows("sample", format, sample.size());
  const std::size_t row_size = format.row_size();
  const std::size_t block_row_count = compute_block_row_count(format, false);
  auto [shared_rows, distinct_rows] =
      RowDictionary::find_shared_rows(sample, row_size, block_row_count);
  // Repeats are not coded, so they neither train the model nor repay it.
  const Bytes training_rows = distinct_rows.empty() ? sample : Bytes(distinct_rows);
  const std::uint64_t coded_row_count =
      std::max<std::uint64_t>(total_row_count, sample.size() / row_size) -
      (sample.size() - training_rows.size()) / row_size;

  ByteWriter payload = write_format(format);
  BlockCoder coder(format);
  const ByteWriter prediction = add_prediction(format, training_rows, coded_row_count, coder);
  if (!coder.alphabet)
    coder.columns = ColumnCoder::fit(format, training_rows, coded_row_count, block_row_count);
  ByteWriter groups;
  coder.columns.write(groups);
  write_section(SectionTag::column_groups, groups, payload);
  write_section(SectionTag::prediction, prediction, payload);
  if (!shared_rows.empty()) {
    ByteWriter section;
    section.put_varint(shared_rows.size() / row_size);
    coder.encode(shared_rows, section);
    write_section(SectionTag::row_dictionary, section, payload);
  }
  return LosslessCodec(std::make_shared<Model>(format, std::move(coder), std::move(shared_rows),
                                               write_frame(kModelFrame, payload)));
}

std::size_t LosslessCodec::get_sample_row_count(RowFormat format) {
  return std::clamp<std::size_t>((64 << 20) / format.row_size(), 1, 100'000);
}

LosslessCodec LosslessCodec::from_bytes(Bytes bytes) {
  ByteReader reader = read_frame(kModelFrame, bytes);
  const RowFormat format{ElementKind{reader.get<std::uint8_t>()}, reader.get<std::uint8_t>(),
                         reader.get_varint()};
  validate_format<FormatError>(format);
  BlockCoder coder(format);
  std::vector<std::uint8_t> shared_rows;
  for (SectionTag previous_tag = SectionTag::none; reader.remaining() > 0;) {
    const SectionTag tag{reader.get<std::uint8_t>()};
    require_format(tag > previous_tag, kCorruptData, "the model's sections are out of order");
    previous_tag = tag;
    ByteReader section(reader.take(reader.get_varint()), kModelFrame.what);
    if (tag >= SectionTag::first_ignorable) continue;
    if (tag == SectionTag::column_groups) {
      coder.columns = ColumnCoder::read(format, section);
    } else if (tag == SectionTag::prediction) {
      coder.alphabet = SymbolAlphabet::read(format, section);
      coder.predictive =
          std::make_shared<PredictiveCoder>(PredictiveModel::read(section, format.n_features));
    } else {
      require_format(tag == SectionTag::row_dictionary,
                     "the lossless model has the unknown section ", static_cast<int>(tag),
                     ": upgrade featpress");
      shared_rows = read_shared_rows(section, format, coder);
    }
    section.require_end();
  }
  return LosslessCodec(std::make_shared<Model>(format, std::move(coder), std::move(shared_rows),
                                               std::vector(bytes.begin(), bytes.end())));
}

std::vector<std::uint8_t> LosslessCodec::to_bytes() const { return model_->bytes; }

RowFormat LosslessCodec::format() const { return model_->format; }

std::size_t LosslessCodec::get_block_row_count() const {
  return compute_block_row_count(format(), model_->coder.alphabet.has_value());
}

std::vector<std::uint8_t> LosslessCodec::encode(Bytes rows) const {
  require_whole_rows("rows", format(), rows.size());
  auto [references, literals] = model_->dictionary.deduplicate(rows);
  ByteWriter with_references, plain;
  if (!references.empty()) {
    with_references.put(static_cast<std::uint8_t>(BlockKind::repeated_rows));
    ColumnCoder(kReferenceFormat).encode(view_bytes(references), with_references);
    const std::size_t reference_size = with_references.bytes.size();
    model_->coder.encode(literals, with_references);
    // References can cost more than the rows that they replace only if they are a large part.
    const std::size_t size = with_references.bytes.size();
    if (32 * reference_size < size && size <= rows.size()) return std::move(with_references.bytes);
  }
  model_->coder.encode(rows, plain);
  const bool prefers_references =
      !references.empty() && with_references.bytes.size() < plain.bytes.size();
  return std::move(prefers_references ? with_references.bytes : plain.bytes);
}

void LosslessCodec::decode(Bytes block, MutableBytes rows) const {
  require_whole_rows("rows", format(), rows.size());
  ByteReader reader(block, "lossless block");
  const BlockKind kind{reader.get<std::uint8_t>()};
  if (kind == BlockKind::repeated_rows) {
    const std::size_t row_size = format().row_size();
    Buffer<std::uint32_t> references(rows.size() / row_size);
    ColumnCoder(kReferenceFormat).decode(reader, view_bytes(references));
    Buffer<std::uint8_t> literals(static_cast<std::size_t>(std::ranges::count(references, 0)) *
                                  row_size);
    model_->coder.decode(BlockKind{reader.get<std::uint8_t>()}, reader, literals);
    model_->dictionary.expand(references, literals, rows);
  } else {
    model_->coder.decode(kind, reader, rows);
  }
  reader.require_end();
}

}  // namespace featpress::lossless
