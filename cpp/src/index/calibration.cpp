#include "index/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "index/searcher.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::ivf {
namespace {

constexpr std::size_t kNeighborCount = 10;
constexpr std::size_t kMinQueryCount = 30, kMaxQueryCount = 400;
constexpr std::size_t kMaxShortlistSize = 1000, kMinAmpleSize = 100;
/// The share of the best recall that the probes keep, and of theirs that the shortlist keeps. The
/// documented 97% leaves the rest to the sampling error of the queries.
constexpr double kProbeRecall = 0.985, kShortlistRecall = 0.994;
/// The share of the best recall that the shortlist of the trials keeps.
constexpr double kAmpleRecall = 0.999;

class Trial {
 public:
  Trial(const Model& model, const fixed::TrainingSample& sample, const CalibrationSplit& split,
        unsigned threads)
      : model_(model),
        identity_(fixed::Embedding::make_identity(sample.dimension)),
        store_(model),
        threads_(threads),
        query_count_(split.queries.size()) {
    const std::size_t d = sample.dimension, row_count = split.indexed_rows.size();
    const std::vector<float> rows = gather_rows(sample.get_view(), split.indexed_rows);
    const MatrixView<const float> indexed{rows.data(), row_count, d};
    store_.add(model.encode(indexed, identity_, threads), store_.make_next_ids(row_count));

    queries_ = gather_rows(sample.get_view(), split.queries);
    const bool is_product = model.metric == Metric::ip;
    const auto center = model.embedding.get_center();
    for (std::size_t i = 0; i < queries_.size() && is_product; ++i)
      queries_[i] += static_cast<float>(center[i % d] / model.embedding.get_scale());
    std::vector<double> distances(query_count_ * kNeighborCount);
    expected_.resize(distances.size());
    nearest(MatrixView<const float>{queries_.data(), query_count_, d}, indexed,
            is_product ? Metric::ip : Metric::l2, {distances.data(), query_count_, kNeighborCount},
            {expected_.data(), query_count_, kNeighborCount}, threads);
  }

  std::vector<float> find_penalty_limits() const {
    const std::size_t list_count = model_.get_list_count();
    Searcher searcher(model_, store_, nullptr);
    searcher.load_queries(get_queries(), identity_, 0, query_count_);
    std::vector<std::vector<double>> penalties;
    penalties.reserve(query_count_);
    for (std::size_t query = 0; query < query_count_; ++query)
      penalties.push_back(searcher.rank_lists(query, std::min<std::size_t>(list_count, 1024)));

    std::vector<float> limits;
    for (std::size_t average = 1; get_max_probe_count(average) <= penalties[0].size();
         average *= 2) {
      std::vector<double> optional;
      for (const auto& ranked : penalties) {
        const auto span = std::span(ranked)
                              .first(get_max_probe_count(average))
                              .subspan(get_min_probe_count(average));
        optional.insert(optional.end(), span.begin(), span.end());
      }
      const auto limit =
          optional.begin() +
          static_cast<std::ptrdiff_t>((average - get_min_probe_count(average)) * query_count_);
      std::ranges::nth_element(optional, limit);
      limits.push_back(static_cast<float>(*limit));
    }
    return limits;
  }

  double measure_recall(const SearchDefaults& settings, std::size_t probe_count,
                        std::size_t shortlist_size) const {
    const SearchPlan plan =
        plan_probes(settings, model_.get_list_count(), kNeighborCount, probe_count, shortlist_size);
    std::atomic<std::size_t> found_count = 0;
    parallel_for(query_count_, 16, threads_, [&](std::size_t begin, std::size_t end) {
      Searcher searcher(model_, store_, nullptr);
      searcher.load_queries(get_queries(), identity_, begin, end);
      for (std::size_t query = begin; query < end; ++query) {
        for (const Neighbor& neighbor : searcher.search(query - begin, plan)) {
          const auto id = static_cast<std::int64_t>(
              store_.get_lists()[neighbor.location.list].get_key(neighbor.location.row));
          found_count += std::ranges::count(
              std::span(expected_).subspan(query * kNeighborCount, kNeighborCount), id);
        }
      }
    });
    return static_cast<double>(found_count) / static_cast<double>(expected_.size());
  }

 private:
  MatrixView<const float> get_queries() const {
    return {queries_.data(), query_count_, model_.get_dimension()};
  }

  const Model& model_;
  fixed::Embedding identity_;
  RowStore store_;
  unsigned threads_;
  std::size_t query_count_;
  std::vector<float> queries_;
  std::vector<std::int64_t> expected_;
};

/// Bisects, to within 10%, for the lowest value in [low, high] that is sufficient.
std::uint32_t find_lowest(std::size_t low, std::size_t high, const auto& is_sufficient) {
  while (low < high && 10 * high > 11 * low) {
    const auto middle = static_cast<std::size_t>(std::sqrt(static_cast<double>(low * high)));
    if (is_sufficient(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return static_cast<std::uint32_t>(high);
}

}  // namespace

CalibrationSplit::CalibrationSplit(std::size_t sample_count, std::size_t expected_row_count,
                                   std::uint64_t seed) {
  if (sample_count / 8 >= kMinQueryCount)
    queries = sample_stratified(sample_count, std::min(sample_count / 8, kMaxQueryCount), seed);
  for (std::size_t row = 0; row < sample_count; ++row) {
    if (!std::ranges::binary_search(queries, row)) training_rows.push_back(row);
  }
  for (const std::size_t i : sample_stratified(
           training_rows.size(), std::max<std::size_t>(expected_row_count, 200), seed))
    indexed_rows.push_back(training_rows[i]);
}

SearchDefaults calibrate(const Model& model, const fixed::TrainingSample& sample,
                         const CalibrationSplit& split, unsigned threads) {
  const std::size_t list_count = model.get_list_count(), row_count = split.indexed_rows.size();
  const float unbiased_gain = model.defaults.product_gain;
  SearchDefaults defaults{static_cast<std::uint32_t>(list_count), 100, row_count, unbiased_gain};
  if (split.queries.empty()) return defaults;

  const Trial trial(model, sample, split, threads);
  // A code's direction is off by an angle, which shrinks its products. Undoing all of that is
  // unbiased for unrelated rows, but neighbors rank better with less.
  if (model.metric != Metric::ip) defaults.penalty_limits = trial.find_penalty_limits();
  const auto get_gain = [&](double share) {
    return static_cast<float>(std::pow(unbiased_gain, share));
  };
  defaults.product_gain = get_gain(0.5);
  // Decoding the shortlists takes most of the time, so the trials use the shortest that loses
  // nothing.
  std::size_t ample_size = kMaxShortlistSize;
  double best = trial.measure_recall(defaults, list_count, ample_size);
  while (ample_size >= 2 * kMinAmpleSize &&
         trial.measure_recall(defaults, list_count, ample_size / 2) >= kAmpleRecall * best)
    ample_size /= 2;
  for (const double share : {0.15, 0.85}) {
    SearchDefaults candidate = defaults;
    candidate.product_gain = get_gain(share);
    const double recall = trial.measure_recall(candidate, list_count, ample_size);
    if (recall > best) std::tie(best, defaults) = std::pair(recall, candidate);
  }
  defaults.probe_count = find_lowest(1, list_count, [&](std::size_t count) {
    return trial.measure_recall(defaults, count, ample_size) >= kProbeRecall * best;
  });
  const double probed = trial.measure_recall(defaults, defaults.probe_count, ample_size);
  defaults.shortlist_size = find_lowest(2 * kNeighborCount, ample_size, [&](std::size_t size) {
    return trial.measure_recall(defaults, defaults.probe_count, size) >= kShortlistRecall * probed;
  });
  return defaults;
}

}  // namespace featpress::ivf
