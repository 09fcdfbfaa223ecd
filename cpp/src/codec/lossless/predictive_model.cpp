#include "codec/lossless/predictive_model.hpp"

#include <numeric>

#include "codec/lossless/element_stream.hpp"
#include "codec/lossless/row_format.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

using kernels::lossless::kCellCount;
using kernels::lossless::kFeaturesPerColumn;
using kernels::lossless::kMaxPosition;
using kernels::lossless::kTotalMass;

using Numbers = std::vector<std::uint16_t>;

void write_numbers(const Numbers& numbers, ByteWriter& writer) {
  encode_elements<std::uint16_t>(numbers, writer);
}

Numbers read_numbers(ByteReader& reader, std::size_t count) {
  Numbers numbers(count);
  decode_elements<std::uint16_t>(reader, numbers);
  return numbers;
}

/// Writes nondecreasing `positions` as differences, the first one from -kMaxPosition.
void write_positions(std::span<const std::int16_t> positions, ByteWriter& writer) {
  Numbers differences;
  for (int previous = -kMaxPosition; const int position : positions) {
    differences.push_back(static_cast<std::uint16_t>(position - previous));
    previous = position;
  }
  write_numbers(differences, writer);
}

void read_positions(ByteReader& reader, std::span<std::int16_t> positions) {
  const Numbers differences = read_numbers(reader, positions.size());
  int position = -kMaxPosition;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    position += differences[i];
    require_format(position <= kMaxPosition, kCorruptData, "a boundary or threshold exceeds 4095");
    positions[i] = static_cast<std::int16_t>(position);
  }
}

void write_distributions(const ResidualDistributions& distributions, ByteWriter& writer) {
  for (const auto* thresholds : {&distributions.mean_thresholds, &distributions.level_thresholds}) {
    writer.put(static_cast<std::uint8_t>(thresholds->size()));
    write_positions(*thresholds, writer);
  }
  write_numbers(distributions.masses, writer);
}

ResidualDistributions read_distributions(ByteReader& reader) {
  ResidualDistributions distributions;
  for (auto* thresholds : {&distributions.mean_thresholds, &distributions.level_thresholds}) {
    thresholds->resize(reader.get<std::uint8_t>());
    read_positions(reader, *thresholds);
  }
  const std::size_t context_count = distributions.get_context_count();
  require_format(context_count <= ResidualDistributions::kMaxContextCount, kCorruptData,
                 "the model has ", context_count, " contexts");
  distributions.masses = read_numbers(reader, context_count * kCellCount);
  for (std::size_t context = 0; context < context_count; ++context) {
    const std::uint16_t* masses = &distributions.masses[context * kCellCount];
    require_format(std::accumulate(masses, masses + kCellCount, 0) == kTotalMass, kCorruptData,
                   "the masses of a context do not sum to 4095");
  }
  return distributions;
}

void write_predictors(const std::vector<SparsePredictor>& predictors, ByteWriter& writer) {
  Numbers term_counts, biases, steps, gaps, multiples;
  for (std::size_t i = 0; i < predictors.size(); ++i) {
    const auto& [terms, bias, step] = predictors[i];
    term_counts.push_back(static_cast<std::uint16_t>(terms.size()));
    biases.push_back(encode_zigzag(static_cast<std::uint16_t>(bias)));
    steps.push_back(step);
    std::size_t end = i / 2 * kFeaturesPerColumn;
    for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
      gaps.push_back(static_cast<std::uint16_t>(end - 1 - term->feature_index));
      multiples.push_back(encode_zigzag(static_cast<std::uint16_t>(term->weight / step)));
      end = term->feature_index;
    }
  }
  for (const Numbers* numbers : {&term_counts, &biases, &steps, &gaps, &multiples}) {
    write_numbers(*numbers, writer);
  }
}

std::vector<SparsePredictor> read_predictors(ByteReader& reader, std::size_t count) {
  const Numbers term_counts = read_numbers(reader, count);
  const Numbers biases = read_numbers(reader, count);
  const Numbers steps = read_numbers(reader, count);
  std::size_t total_term_count = 0;
  for (std::size_t i = 0; i < count; ++i) {
    require_format(
        term_counts[i] <= SparsePredictor::kMaxTermCount && steps[i] >= 1 && steps[i] <= 255,
        kCorruptData, "a predictor's term count or weight step is out of range");
    total_term_count += term_counts[i];
  }
  const Numbers gaps = read_numbers(reader, total_term_count);
  const Numbers multiples = read_numbers(reader, total_term_count);
  std::vector<SparsePredictor> predictors(count);
  for (std::size_t i = 0, next = 0; i < count; ++i) {
    auto& [terms, bias, step] = predictors[i];
    terms.resize(term_counts[i]);
    bias = static_cast<std::int16_t>(decode_zigzag(biases[i]));
    step = static_cast<std::uint8_t>(steps[i]);
    std::size_t end = i / 2 * kFeaturesPerColumn;
    for (auto term = terms.rbegin(); term != terms.rend(); ++term, ++next) {
      require_format(gaps[next] < end, kCorruptData, "a term's feature index is negative");
      end -= gaps[next] + std::size_t{1};
      *term = {static_cast<std::uint16_t>(end),
               static_cast<std::int16_t>(decode_zigzag(multiples[next]) * step)};
    }
  }
  return predictors;
}

}  // namespace

PredictiveModel PredictiveModel::read(ByteReader& reader, std::size_t n_features) {
  require_format(n_features <= kMaxModelColumns, kCorruptData, "predictors are stored for ",
                 n_features, " columns");
  PredictiveModel model;
  const auto flags = reader.get<std::uint8_t>();
  require_format(flags <= 1, kCorruptData, "unknown prediction flags");
  model.has_row_maximum = flags == 1;
  read_positions(reader, model.boundaries);
  model.distributions = read_distributions(reader);
  model.predictors = read_predictors(reader, 2 * (n_features + flags));
  return model;
}

void PredictiveModel::write(ByteWriter& writer) const {
  writer.put<std::uint8_t>(has_row_maximum);
  write_positions(boundaries, writer);
  write_distributions(distributions, writer);
  write_predictors(predictors, writer);
}

}  // namespace featpress::lossless
