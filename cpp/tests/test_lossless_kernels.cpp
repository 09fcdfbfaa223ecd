// The lossless kernels against scalar versions of docs/formats/lossless.md.
#include <numeric>

#include "codec/lossless/predictive_coder.hpp"
#include "codec/lossless/rans_stream.hpp"
#include "kernels/lossless_regression.hpp"
#include "testing.hpp"

namespace featpress::lossless {
namespace {

using namespace kernels::lossless;
using testing::make_random;

/// Interleaved rANS with hardware division, and the serialized form of RansStream.
struct ScalarEncoder {
  std::vector<std::uint32_t> states;
  std::vector<std::uint16_t> words;

  explicit ScalarEncoder(std::size_t lane_count) : states(lane_count, kMinState) {}

  void push(std::size_t lane, std::uint32_t start, std::uint32_t frequency, int bit_count) {
    std::uint32_t& state = states[lane];
    if (state >= std::uint64_t{frequency} << (32 - bit_count)) {
      words.push_back(static_cast<std::uint16_t>(state));
      state >>= 16;
    }
    state = (state / frequency << bit_count) + state % frequency + start;
  }

  void write(ByteWriter& writer) const {
    writer.put_varint(words.size());
    writer.put_array(words.data(), words.size());
    writer.put_array(states.data(), states.size());
  }
};

template <class Stream>
std::vector<std::uint8_t> serialize_stream(const Stream& stream) {
  ByteWriter writer;
  stream.write(writer);
  return writer.bytes;
}

TEST_CASE("push_intervals divides exactly for every frequency") {
  constexpr std::uint32_t kSlotCount = 1 << kSymbolProbabilityBits;
  std::vector<std::uint32_t> intervals(4 * kSlotCount);
  ScalarEncoder expected(kLaneCount);
  for (std::size_t step = intervals.size() / kLaneCount; step-- > 0;) {
    for (std::size_t lane = 0; lane < kLaneCount; ++lane) {
      const std::size_t i = step * kLaneCount + lane;
      const auto frequency =
          static_cast<std::uint32_t>(1 + i * 12345 % (i < kSlotCount ? kSlotCount : 64));
      const auto start = static_cast<std::uint32_t>(Random(0).below(i, kSlotCount - frequency + 1));
      intervals[i] = pack_interval(start, frequency);
      expected.push(lane, start, frequency, kSymbolProbabilityBits);
    }
  }
  testing::for_each_instruction_set([&] {
    RansStream stream(kLaneCount, intervals.size());
    kernels::active<RansKernels>().push_intervals(intervals.data(), intervals.size() / kLaneCount,
                                                  kSymbolProbabilityBits, stream.stack);
    CHECK(serialize_stream(stream) == serialize_stream(expected));
  });
}

TEST_CASE("push_bytes matches a scalar encoder, and pop_bytes inverts it") {
  std::vector<std::uint32_t> intervals, slots;
  for (const std::uint32_t frequency : {1, 2, 3, 90, 4000}) {
    const auto value = static_cast<std::uint32_t>(intervals.size());
    intervals.push_back(pack_interval(static_cast<std::uint32_t>(slots.size()), frequency));
    for (std::uint32_t i = 0; i < frequency; ++i)
      slots.push_back(value | i << 8 | (frequency - 1) << 20);
  }
  testing::for_each_set_and_length([&](std::size_t step_count) {
    const auto& rans = kernels::active<RansKernels>();
    const auto bytes = make_random<std::uint8_t>(step_count * kLaneCount, step_count, 0, 5);
    ScalarEncoder expected(kLaneCount);
    for (std::size_t step = step_count; step-- > 0;) {
      for (std::size_t lane = 0; lane < kLaneCount; ++lane) {
        const std::uint32_t interval = intervals[bytes[step * kLaneCount + lane]];
        expected.push(lane, interval & 0xFFFF, interval >> 16, kByteProbabilityBits);
      }
    }
    RansStream stream(kLaneCount, bytes.size());
    rans.push_bytes(bytes.data(), step_count, intervals.data(), stream.stack);
    CHECK(serialize_stream(stream) == serialize_stream(expected));

    Buffer<std::uint8_t> decoded(bytes.size());
    rans.pop_bytes(stream.stack, slots.data(), step_count, decoded.data());
    CHECK(decoded == bytes);
    CHECK_NOTHROW(stream.require_end());
  });
}

std::int16_t evaluate_scalar(const SparsePredictor& predictor, const std::int16_t* features,
                             std::size_t stride, int low, int high) {
  int sum = predictor.bias;
  for (const Term term : predictor.terms)
    sum += features[term.feature_index * stride] * term.weight >> 16;
  return static_cast<std::int16_t>(std::clamp<int>(static_cast<std::int16_t>(sum), low, high));
}

/// A valid model with empty symbols and cells. Large weights make sums wrap and reach the clamps.
PredictiveModel make_model(std::size_t n_features, bool has_row_maximum, double max_weight) {
  PredictiveModel model;
  model.has_row_maximum = has_row_maximum;
  std::ranges::copy(make_random<std::int16_t>(257, 1, -kMaxPosition, kMaxPosition),
                    model.boundaries.begin());
  std::ranges::sort(model.boundaries);
  model.boundaries.front() = -kMaxPosition;
  model.boundaries.back() = kMaxPosition;
  model.distributions = {{-500, 0, 700}, {600}, std::vector<std::uint16_t>(8 * kCellCount)};
  for (std::size_t context = 0; context < 8; ++context) {
    for (const int cell :
         make_random<int>(kTotalMass, context, 3.0 * static_cast<double>(context), kCellCount)) {
      ++model.distributions.masses[context * kCellCount + (cell == 30 ? 31 : cell)];
    }
  }
  for (std::size_t i = 0; i < 2 * (n_features + has_row_maximum); ++i) {
    SparsePredictor& predictor = model.predictors.emplace_back();
    const auto weights =
        make_random<std::int16_t>(i / 2 * kFeaturesPerColumn, i, -max_weight, max_weight);
    predictor.bias = static_cast<std::int16_t>(i % 2 * 600);
    for (std::size_t k = i % 3; k < weights.size(); k += 3)
      predictor.terms.push_back({static_cast<std::uint16_t>(k), weights[k]});
  }
  return model;
}

/// The [start, end) of each coded symbol of a row, which may be empty.
std::vector<std::pair<int, int>> compute_row_intervals(const PredictiveModel& model,
                                                       const std::vector<std::uint8_t>& row) {
  const auto& [mean_thresholds, level_thresholds, masses] = model.distributions;
  std::vector<std::pair<int, int>> intervals;
  std::vector<std::int16_t> features;
  for (std::size_t column = 0; column < row.size(); ++column) {
    const int mean = evaluate_scalar(model.predictors[2 * column], features.data(), 1, -4095, 4095);
    const int level =
        evaluate_scalar(model.predictors[2 * column + 1], features.data(), 1, 0, 2047);
    const auto context =
        (std::ranges::upper_bound(mean_thresholds, mean) - mean_thresholds.begin()) *
            (std::ssize(level_thresholds) + 1) +
        (std::ranges::upper_bound(level_thresholds, level) - level_thresholds.begin());
    const std::uint16_t* cells = masses.data() + context * kCellCount;
    const int largest = model.has_row_maximum && column > 0 ? row[0] : 255;
    const auto get_start = [&](int symbol) {
      if (symbol == 0 || symbol > largest) return symbol == 0 ? 0 : 32760;
      const int inverse_scale = (256 + level % 256) << level / 256;
      const int z =
          std::clamp(((model.boundaries[symbol] - mean) * inverse_scale >> 12) + 2048, 0, 4032);
      return 8 * std::accumulate(cells, cells + z / 64, 0) +
             (z % 64 ? cells[z / 64] * (z % 64) >> 3 : 0);
    };
    intervals.emplace_back(get_start(row[column]), get_start(row[column] + 1));
    const int sum = model.boundaries[row[column]] + model.boundaries[row[column] + 1];
    for (const int feature :
         {4 * sum, 2 * (16 * sum * sum >> 16), 16 * std::min(std::abs((sum >> 1) - mean), 2047),
          2 * (32 * sum * mean >> 16)}) {
      features.push_back(static_cast<std::int16_t>(feature));
    }
  }
  return intervals;
}

std::vector<std::uint8_t> encode_scalar(const PredictiveModel& model, Bytes symbols,
                                        std::size_t n_features) {
  std::vector<std::vector<std::uint8_t>> rows;
  std::vector<std::vector<std::pair<int, int>>> intervals;
  for (; !symbols.empty(); symbols = symbols.subspan(n_features)) {
    auto& row =
        rows.emplace_back(model.has_row_maximum, std::ranges::max(symbols.first(n_features)));
    row.insert(row.end(), symbols.data(), symbols.data() + n_features);
    intervals.push_back(compute_row_intervals(model, row));
  }
  ScalarEncoder encoder(std::min(rows.size(), kLaneCount));
  std::vector<std::uint8_t> escapes;
  for (std::size_t group = ceil_div(rows.size(), kLaneCount); group-- > 0;) {
    for (std::size_t column = rows[0].size(); column-- > 0;) {
      std::ptrdiff_t step_escape_count = 0;
      for (std::size_t i = group * kLaneCount; i < std::min(rows.size(), (group + 1) * kLaneCount);
           ++i) {
        const auto [start, end] = intervals[i][column];
        if (start == end) escapes.insert(escapes.begin() + step_escape_count++, rows[i][column]);
        encoder.push(i % kLaneCount, start == end ? 32760 : start, start == end ? 8 : end - start,
                     15);
      }
    }
  }
  ByteWriter writer;
  writer.put_varint(escapes.size());
  writer.put_array(escapes.data(), escapes.size());
  encoder.write(writer);
  return writer.bytes;
}

TEST_CASE("the predictive coder matches a scalar encoder, and decodes its output") {
  testing::for_each_set_and_length([](std::size_t row_count) {
    for (const std::size_t n_features : {1, 16, 37}) {
      for (const double max_weight : {900, 32767}) {
        CAPTURE(n_features);
        CAPTURE(max_weight);
        const PredictiveModel model = make_model(n_features, row_count % 2 == 1, max_weight);
        const auto symbols = make_random<std::uint8_t>(row_count * n_features, row_count, 0, 256);
        const PredictiveCoder coder(model);
        ByteWriter writer;
        coder.encode(symbols, writer);
        REQUIRE(writer.bytes == encode_scalar(model, symbols, n_features));
        ByteReader reader(writer.bytes, "block");
        Buffer<std::uint8_t> decoded(symbols.size());
        coder.decode(reader, decoded);
        CHECK(decoded == symbols);
      }
    }
  });
}

TEST_CASE("the fit's predictions and products match scalar sums") {
  constexpr std::size_t kRowCount = 3 * kRowTile, kStride = kRowCount + 5;
  testing::for_each_set_and_length([](std::size_t feature_count) {
    const auto& regression = kernels::active<RegressionKernels>();
    auto values = make_random<std::int16_t>(feature_count * kStride, 0, -32768, 32768);
    const FeatureMatrix features{values.data(), kStride, kRowCount};
    SparsePredictor predictor{{}, 77};
    std::vector<std::uint16_t> indices;
    for (const std::int16_t weight : make_random<std::int16_t>(feature_count, 1, -3000, 3000)) {
      indices.push_back(static_cast<std::uint16_t>(feature_count - 1 - indices.size()));
      predictor.terms.push_back({indices.back(), weight});
    }
    Buffer<std::int16_t> predicted(kRowCount), expected(kRowCount);
    regression.predict(predictor.get_view(), features, -900, 2047, predicted.data());
    for (std::size_t i = 0; i < kRowCount; ++i)
      expected[i] = evaluate_scalar(predictor, &values[i], kStride, -900, 2047);
    CHECK(predicted == expected);

    const auto targets =
        make_random<std::int16_t>(kFeaturesPerColumn * kMaxProductRows, 2, -2048, 2048);
    for (const std::size_t target_count : {std::size_t{1}, kFeaturesPerColumn}) {
      std::vector<double> products(feature_count * target_count, 1000),
          expected_products = products;
      regression.add_products(features, indices.data(), feature_count, targets.data(), target_count,
                              products.data());
      for (std::size_t k = 0; k < products.size(); ++k) {
        for (std::size_t i = 0; i < kRowCount; ++i) {
          expected_products[k] +=
              (values[indices[k / target_count] * kStride + i] >> kProductShift) *
              targets[k % target_count * kMaxProductRows + i];
        }
      }
      CHECK(testing::compute_max_error(products, expected_products) <= 32);  // Of sums near 2e7.
    }
  });
}

TEST_CASE("compute_gradients differentiates the logistic likelihood") {
  const auto lower = make_random<std::int16_t>(kRowTile, 0, -1000, 1000);
  const auto means = make_random<std::int16_t>(kRowTile, 1, -500, 500);
  const Buffer<std::int16_t> levels(kRowTile, 768);
  Buffer<std::int16_t> upper(kRowTile), mean_gradients(kRowTile), scale_gradients(kRowTile);
  for (std::size_t i = 0; i < kRowTile; ++i)
    upper[i] = static_cast<std::int16_t>(i % 4 ? lower[i] + 60 : 32767);
  constexpr double kScale = 4096 * kLogisticScale / 2048, kStep = 1e-5;
  testing::for_each_instruction_set([&] {
    // At half the reference scale, each row has weight 2.
    const float information = kernels::active<RegressionKernels>().compute_gradients(
        {lower.data(), upper.data()}, means.data(), levels.data(), kRowTile, 512,
        mean_gradients.data(), scale_gradients.data());
    CHECK(information == 4 * kRowTile);
    for (std::size_t i = 0; i < kRowTile; ++i) {
      const auto compute_log_likelihood = [&](double shift, double log_factor) {
        const auto get_cdf = [&](double position) {
          return 1 / (1 + std::exp((means[i] + shift - position) / kScale / std::exp(log_factor)));
        };
        return std::log(get_cdf(upper[i]) - get_cdf(lower[i]));
      };
      const double base = compute_log_likelihood(0, 0);
      CHECK(std::abs(mean_gradients[i] / kGradientScale -
                     (compute_log_likelihood(2 * kScale * kStep, 0) - base) / kStep) < 0.01);
      CHECK(std::abs(scale_gradients[i] / kGradientScale -
                     (compute_log_likelihood(0, kStep) - base) / kStep) < 0.01);
    }
  });
}

TEST_CASE("select_terms finds the features that a target was made of") {
  // Features have variance 100 and covariance 20. The target is 3·f[50] - f[7] plus noise.
  constexpr std::size_t kCount = 2 * kCandidateTile;
  testing::for_each_instruction_set([] {
    Buffer<float> gram(kCount * kCount, 20), variances(kCount, 100), covariances(kCount);
    for (std::size_t i = 0; i < kCount; ++i) gram[i * (kCount + 1)] = 100;
    for (std::size_t i = 0; i < kCount; ++i)
      covariances[i] = 3 * gram[50 * kCount + i] - gram[7 * kCount + i];
    Buffer<float> factor(8 * kCount), coefficients(8);
    std::vector<std::uint16_t> selected(8);
    selected.resize(kernels::active<RegressionKernels>().select_terms(
        {kCount, kCount, gram.data(), variances.data(), covariances.data(), 890, 0.01F, 8,
         selected.data(), factor.data(), coefficients.data()}));
    REQUIRE(selected == std::vector<std::uint16_t>{50, 7});
    const float second_weight = coefficients[1] / factor[kCount + 7];
    CHECK(second_weight == doctest::Approx(-1));
    CHECK((coefficients[0] - factor[7] * second_weight) / factor[50] == doctest::Approx(3));
  });
}

}  // namespace
}  // namespace featpress::lossless
