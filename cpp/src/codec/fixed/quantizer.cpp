#include "featpress/quantizer.hpp"

#include <fstream>
#include <iterator>

#include "codec/fixed/distance_table.hpp"
#include "codec/fixed/quantizer_model.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using namespace fixed;

constexpr FrameKind kQuantizerFrame{"FPQZ", 1, "quantizer"};
/// On fewer rows, looking for an id column would take much of the time.
constexpr std::size_t kMinCheckedBatchSize = 500;

void encode_with(const QuantizerModel& model, const Embedding& embedder, const InputRows& rows,
                 MatrixView<std::uint8_t> codes, unsigned threads) {
  embedder.check_width(rows, "X");
  require_shape("codes", codes, count_rows(rows), model.get_code_size());
  parallel_for(codes.rows, model.get_chunk_size(), threads,
               [&](std::size_t begin, std::size_t end) {
                 EmbeddedRows vectors;
                 embedder.embed(rows, begin, end, {.min_factor = embedder.is_trained() ? 1.0 : 0.0},
                                vectors);
                 model.encode(vectors, codes.slice(begin, end));
               });
}

void check_code_size(const QuantizerModel& model, MatrixView<const std::uint8_t> codes) {
  require(codes.cols == model.get_code_size(), "codes must have ", model.get_code_size(),
          " bytes each, got ", codes.cols);
}

void decode_with(const QuantizerModel& model, const Embedding& embedder,
                 MatrixView<const std::uint8_t> codes, MatrixView<float> rows, unsigned threads) {
  require_shape("rows", rows, codes.rows, embedder.get_feature_count());
  check_code_size(model, codes);
  const std::size_t dimension = embedder.get_dimension(), stride = pad_length(dimension);
  parallel_for(codes.rows, model.get_chunk_size(), threads,
               [&](std::size_t begin, std::size_t end) {
                 // Without a projection, the vectors are restored in place.
                 Buffer<float> storage(embedder.has_projection() ? (end - begin) * stride : 0);
                 const MatrixView<float> vectors =
                     embedder.has_projection()
                         ? MatrixView<float>{storage.data(), end - begin, dimension, stride}
                         : rows.slice(begin, end);
                 model.decode(codes.slice(begin, end), vectors);
                 embedder.restore(vectors, rows.slice(begin, end));
               });
}

}  // namespace

Quantizer::Quantizer(std::size_t n_features, std::size_t bytes_per_vector, std::uint64_t seed)
    : model_(std::make_shared<QuantizerModel>(n_features, bytes_per_vector, seed)) {}

Quantizer Quantizer::fit(const InputRows& rows, std::size_t bytes_per_vector, std::uint64_t seed,
                         unsigned threads) {
  return Quantizer(
      std::make_shared<QuantizerModel>(QuantizerModel::fit(rows, bytes_per_vector, seed, threads)));
}

Quantizer Quantizer::load(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot open the quantizer ", path.native());
  return from_bytes(std::vector<std::uint8_t>(std::istreambuf_iterator<char>(file), {}));
}

Quantizer Quantizer::from_bytes(std::span<const std::uint8_t> bytes) {
  ByteReader reader = read_frame(kQuantizerFrame, bytes);
  auto model = std::make_shared<QuantizerModel>(QuantizerModel::read(reader));
  reader.require_end();
  return Quantizer(std::move(model));
}

std::vector<std::uint8_t> Quantizer::to_bytes() const {
  ByteWriter payload;
  model_->write(payload);
  return write_frame(kQuantizerFrame, payload);
}

std::size_t Quantizer::n_features() const { return model_->get_embedding().get_feature_count(); }
std::size_t Quantizer::bytes_per_vector() const { return model_->get_code_size(); }
std::uint64_t Quantizer::seed() const { return model_->get_embedding().get_seed(); }
std::size_t Quantizer::n_transforms() const { return model_->count_clusters(); }
std::size_t Quantizer::n_components() const { return model_->get_embedding().get_dimension(); }

void Quantizer::encode(const InputRows& rows, MatrixView<std::uint8_t> codes,
                       unsigned threads) const {
  model_->get_embedding().check_width(rows, "X");
  if (count_rows(rows) >= kMinCheckedBatchSize) model_->get_embedding().check_columns(rows);
  encode_with(*model_, model_->get_embedding(), rows, codes, threads);
}

void Quantizer::encode_projected(const InputRows& projected, MatrixView<std::uint8_t> codes,
                                 unsigned threads) const {
  encode_with(*model_, model_->get_embedding().skip_projection(), projected, codes, threads);
}

void Quantizer::decode(MatrixView<const std::uint8_t> codes, MatrixView<float> rows,
                       unsigned threads) const {
  decode_with(*model_, model_->get_embedding(), codes, rows, threads);
}

void Quantizer::decode_projected(MatrixView<const std::uint8_t> codes, MatrixView<float> projected,
                                 unsigned threads) const {
  decode_with(*model_, model_->get_embedding().skip_projection(), codes, projected, threads);
}

void Quantizer::compute_distances(const InputRows& queries, MatrixView<const std::uint8_t> codes,
                                  Metric metric, MatrixView<double> out, unsigned threads) const {
  model_->get_embedding().check_width(queries, "queries");
  require_shape("out", out, count_rows(queries), codes.rows);
  check_code_size(*model_, codes);
  const DistanceTable table(*model_, queries, metric, codes.rows);
  parallel_for(codes.rows, model_->get_chunk_size(), threads,
               [&](std::size_t begin, std::size_t end) {
                 table.fill(codes.slice(begin, end), out.columns(begin, end));
               });
}

}  // namespace featpress
