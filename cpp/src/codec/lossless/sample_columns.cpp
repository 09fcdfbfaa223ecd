#include "codec/lossless/sample_columns.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "kernels/lossless_regression.hpp"
#include "support/sampling.hpp"

namespace featpress::lossless {

using namespace kernels::lossless;

namespace {

/// True if rows repeat their maximum, as SIFT does by clipping before it normalizes again.
bool detect_clipping(Bytes symbols, std::size_t n_features) {
  const std::size_t row_count = std::min<std::size_t>(symbols.size() / n_features, 256);
  std::size_t clipped_count = 0;
  for (std::size_t i = 0; i < row_count; ++i) {
    const Bytes row = symbols.subspan(i * n_features, n_features);
    const std::uint8_t maximum = std::ranges::max(row);
    clipped_count += maximum > 0 && maximum < 255 &&
                     std::ranges::count(row, maximum) > 1 + std::ranges::count(row, maximum - 1);
  }
  return 2 * clipped_count > row_count;
}

}  // namespace

SampleColumns draw_sample(Bytes rows, const SymbolAlphabet& alphabet, std::size_t n_features,
                          std::uint64_t total_row_count) {
  // Fitting costs about ten times as much per row as encoding. These limits keep it near a second
  // at most.
  const std::size_t useful_count = std::min<std::uint64_t>(
      {std::max<std::uint64_t>(total_row_count / 7, 14336), 65536, (1 << 23) / n_features});
  const std::size_t row_size = n_features * alphabet.get_element_size();
  auto indices = sample_stratified(rows.size() / row_size, useful_count, 0);
  for (std::size_t i = 1; i < indices.size(); ++i)
    std::swap(indices[i], indices[Random(1).below(i, i + 1)]);
  const std::size_t row_count = round_up(indices.size(), kRowTile);
  Buffer<std::uint8_t> drawn(row_count * row_size);
  for (std::size_t i = 0; i < row_count; ++i) {
    std::copy_n(&rows[indices[i % indices.size()] * row_size], row_size, &drawn[i * row_size]);
  }
  const Buffer<std::uint8_t> symbols = alphabet.map_to_symbols(drawn).symbols;
  SampleColumns sample{
      row_count, indices.size(), detect_clipping(symbols, n_features), {}, count_bytes(symbols)};
  PredictionTables layout{};
  layout.column_count = n_features + sample.has_row_maximum;
  layout.has_row_maximum = sample.has_row_maximum;
  sample.symbols.resize(layout.column_count * sample.row_count);
  Buffer<std::uint8_t> columns(kLaneCount * layout.column_count);
  for (std::size_t first = 0; first < row_count; first += kLaneCount) {
    kernels::active<PredictionKernels>().load_rows(layout, &symbols[first * n_features],
                                                   {kLaneCount, columns.data(), nullptr});
    for (std::size_t column = 0; column < layout.column_count; ++column) {
      std::copy_n(&columns[column * kLaneCount], kLaneCount,
                  &sample.symbols[column * sample.row_count + first]);
    }
  }
  return sample;
}

}  // namespace featpress::lossless
