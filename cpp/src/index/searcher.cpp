#include "index/searcher.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "support/checks.hpp"

namespace featpress::ivf {
namespace {

/// Queries are scaled so that no residual is more than this many times as long, whose square a
/// float still holds.
constexpr double kMaxNormRatio = 0x1p50;
/// A neighbor's unscanned bits are partly the query's, so they count for this share of their
/// energy.
constexpr float kUnscannedWeight = 0.2F;

/// How many deviations of a product with a random direction a list's best row is expected to gain.
constexpr float kProductDeviations = 3;

constexpr float kUsualMismatch = 1.15F;

/// A longer shortlist helps only if the whole code has less than this share of the heads' error.
constexpr double kMaxExtensionErrorRatio = 0.3;
constexpr std::size_t kShortlistGrowth = 4;
/// For usual rows, a shortlist's head keys and decoded keys have a correlation of 0.6 to 0.9. Below
/// kMinCorrelation the shortlist is too short. Below kUsualCorrelation it is too short if at least
/// kMaxLateShare of the neighbors had head keys above the mean.
constexpr double kMinCorrelation = 0.3, kUsualCorrelation = 0.55, kMaxLateShare = 0.3;

std::size_t round_count(double count) {
  return static_cast<std::size_t>(std::clamp(count + 0.5, 1.0, 1e12));
}

/// The bits of a float as an unsigned integer in the same order.
std::uint32_t to_ordered_bits(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

/// True if the heads rank a shortlist's rows so poorly that it probably lacks some of the `k` best.
/// That happens where rows are much nearer to each other than to their centroid.
bool is_shortlist_too_short(std::span<const float> head_keys, std::span<const Neighbor> decoded,
                            std::size_t k) {
  // Keys are taken relative to the first row, so that identical rows have a variance of exactly 0.
  const auto count = static_cast<double>(decoded.size());
  const double first_head = head_keys[0], first_key = decoded[0].distance;
  double head_sum = 0, key_sum = 0, head_squares = 0, key_squares = 0, products = 0;
  for (std::size_t i = 0; i < decoded.size(); ++i) {
    const double head = head_keys[i] - first_head, key = decoded[i].distance - first_key;
    head_sum += head;
    key_sum += key;
    head_squares += head * head;
    key_squares += key * key;
    products += head * key;
  }
  const double head_scatter = head_squares - head_sum * head_sum / count,
               key_scatter = key_squares - key_sum * key_sum / count;
  if (!(key_scatter > 0)) return false;
  // One standard error is added, so that a short shortlist does not grow by chance.
  const double covariance = products - head_sum * key_sum / count;
  const double correlation =
      (head_scatter > 0 ? covariance / std::sqrt(head_scatter * key_scatter) : 0) +
      1 / std::sqrt(count);
  if (correlation >= kUsualCorrelation) return false;
  if (correlation < kMinCorrelation) return true;

  std::vector<std::pair<double, float>> pairs(decoded.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = {decoded[i].distance, head_keys[i]};
  k = std::min(k, pairs.size() / 3 + 1);
  const auto end = pairs.begin() + static_cast<std::ptrdiff_t>(k);
  std::nth_element(pairs.begin(), end, pairs.end());
  const auto late_count = std::count_if(pairs.begin(), end, [&](const auto& pair) {
    return pair.second > first_head + head_sum / count;
  });
  return static_cast<double>(late_count) >= kMaxLateShare * static_cast<double>(k);
}

}  // namespace

SearchPlan plan_probes(const SearchDefaults& defaults, std::size_t list_count, std::size_t k,
                       std::size_t probe_count, std::size_t shortlist_size) {
  SearchPlan plan{k, shortlist_size, defaults.product_gain, probe_count, k};
  const double position = std::log2(static_cast<double>(probe_count));
  const auto below = static_cast<std::size_t>(position);
  if (below + 1 >= defaults.penalty_limits.size() || probe_count >= list_count) return plan;
  const double low = defaults.penalty_limits[below], high = defaults.penalty_limits[below + 1];
  plan.penalty_limit = low * std::pow(high / low, position - static_cast<double>(below));
  plan.min_probe_count = get_min_probe_count(probe_count);
  plan.max_probe_count = std::min(get_max_probe_count(probe_count), list_count);
  return plan;
}

SearchPlan plan_search(const Model& model, const RowStore& store, const Filter* filter,
                       std::size_t k, std::size_t n_probe) {
  const SearchDefaults& defaults = model.defaults;
  const std::size_t eligible_count = filter ? filter->total : store.size();
  k = std::min(k, eligible_count);
  const auto eligible = static_cast<double>(eligible_count);
  const auto lists = static_cast<double>(model.get_list_count());
  // The defaults hold for 10 neighbors among defaults.row_count rows, and explicit probes for the
  // whole index. More neighbors or fewer rows put the k-th neighbor further away, in more lists.
  const double neighbor_ratio = static_cast<double>(k) / 10;
  const double sparsity =
      n_probe ? static_cast<double>(store.size()) / eligible
              : std::max(neighbor_ratio, 1.0) * static_cast<double>(defaults.row_count) / eligible;
  const double base = static_cast<double>(n_probe ? n_probe : defaults.probe_count);
  const double probes =
      std::min(sparsity > 1 ? base * std::pow(sparsity, n_probe ? 0.75 : 0.6) : base, lists);
  const double rows = eligible * probes / lists;

  // The more rows are scanned, the more of them outrank a neighbor by their heads.
  const double calibrated_rows =
      static_cast<double>(defaults.row_count) * defaults.probe_count / lists;
  const double shortlist = defaults.shortlist_size * std::pow((neighbor_ratio + 0.5) / 1.5, 0.8) *
                           std::pow(std::max(rows / calibrated_rows, 0.25), 0.25);
  const std::size_t shortlist_size =
      std::min(eligible_count, std::max(k + k / 4 + 2, round_count(shortlist)));
  // Under a filter, lists count by their eligible rows, which may lie far from the query.
  SearchPlan plan =
      filter
          ? SearchPlan{k, shortlist_size, defaults.product_gain, round_count(std::min(base, lists)),
                       std::max(k, round_count(rows))}
          : plan_probes(defaults, model.get_list_count(), k, round_count(probes), shortlist_size);
  const ScannedCode& code = model.transforms[0].code;
  const double error = code.get_relative_error(), head_error = 1 - code.head_share * (1 - error);
  plan.may_extend_shortlist = error < kMaxExtensionErrorRatio * head_error;
  return plan;
}

Searcher::Searcher(const Model& model, const RowStore& store, const Filter* filter)
    : model_(model),
      store_(store),
      filter_(filter),
      kernels_(kernels::active<kernels::ListScanKernels>()),
      is_product_(model.metric == Metric::ip),
      stride_(fixed::pad_length(model.get_dimension())),
      vectors_((2 + model.transforms.size()) * stride_),
      local_queries_(model.transforms.size()),
      workspace_(model.bytes_per_vector, model.get_dimension()) {
  std::fill_n(vectors_.begin(), 2 * stride_, 0.0F);
}

void Searcher::load_queries(const InputRows& queries, const fixed::Embedding& embedder,
                            std::size_t begin, std::size_t end) {
  const double min_factor =
      std::max(store_.get_max_norm() / kMaxNormRatio, model_.embedding.is_trained() ? 1.0 : 0.0);
  embedder.embed(queries, begin, end, {"queries", !is_product_, is_product_ ? 0 : min_factor},
                 queries_);
}

void Searcher::prepare(std::size_t query) {
  factor_ = queries_.factors[query];
  query_ = model_.rotation.apply(queries_.get_row(query), vectors_.data());
  query_squared_norm_ =
      fixed::compute_products(query_, query_, model_.get_dimension()).squared_norm;
  std::ranges::fill(local_queries_, nullptr);
  if (!is_product_) return model_.score_lists(query_, factor_, true, list_keys_);
  // A list's best product exceeds its centroid's by a few deviations of its longest residual's.
  const std::size_t count = model_.get_list_count();
  const auto query_norm = static_cast<float>(std::sqrt(query_squared_norm_));
  const float weight =
      query_norm *
      std::min(1.0F, kProductDeviations / std::sqrt(static_cast<float>(model_.get_dimension())));
  list_keys_.resize(round_up(count, kernels::kBlockRows));
  const float* const max_norms = store_.get_max_norms().data();
  for (std::size_t list = 0; list < count; ++list)
    list_keys_[list] = -weight * std::max(max_norms[list], max_norms[count + list]);
  std::fill(list_keys_.begin() + static_cast<std::ptrdiff_t>(count), list_keys_.end(),
            std::numeric_limits<float>::infinity());
  model_.centroids.score(query_, -1, list_keys_.data(), list_keys_.data());
}

void Searcher::sort_lists(std::size_t count) {
  kernels::Shortlist& nearest = shortlist_.reset(count);
  kernels_.select(list_keys_.data(), list_keys_.size(), nearest);
  order_.resize(nearest.size);
  for (std::size_t i = 0; i < nearest.size; ++i)
    order_[i] = std::uint64_t{to_ordered_bits(nearest.keys[i])} << 32 |
                static_cast<std::uint32_t>(nearest.rows[i]);
  std::ranges::sort(order_);
}

double Searcher::compute_penalty(std::size_t rank) const {
  const auto get_distance = [&](std::size_t i) {
    return std::max(
        list_keys_[static_cast<std::uint32_t>(order_[i])] + factor_ * factor_ * query_squared_norm_,
        1e-12);
  };
  const double ratio = std::min(get_distance(rank) / get_distance(0), 100.0),
               square = ratio * ratio;
  return static_cast<double>(rank + 1) * square * (square * square) * (square * square);
}

std::vector<double> Searcher::rank_lists(std::size_t query, std::size_t count) {
  prepare(query);
  sort_lists(count);
  std::vector<double> penalties;
  penalties.reserve(order_.size());
  for (std::size_t rank = 0; rank < order_.size(); ++rank)
    penalties.push_back(compute_penalty(rank));
  return penalties;
}

void Searcher::choose_lists(const SearchPlan& plan) {
  const std::size_t list_count = model_.get_list_count();
  for (std::size_t count = plan.max_probe_count;; count = std::min(4 * count, list_count)) {
    sort_lists(count);
    probes_.clear();
    probes_.reserve(order_.size());
    std::size_t probe_count = 0, eligible_count = 0, row_count = 0;
    for (std::size_t rank = 0; rank < order_.size(); ++rank) {
      const std::size_t parent = static_cast<std::uint32_t>(order_[rank]),
                        previous_count = eligible_count;
      for (const std::size_t list : {parent, model_.get_overflow_list(parent)}) {
        if (count_eligible(list) == 0) continue;
        probes_.push_back({static_cast<std::uint32_t>(list), static_cast<std::int32_t>(row_count)});
        row_count += store_.get_lists()[list].size();
        eligible_count += count_eligible(list);
      }
      probe_count += eligible_count > previous_count ? 1 : 0;
      if (probe_count >= plan.min_probe_count && eligible_count >= plan.min_row_count &&
          (rank + 1 >= std::min(plan.max_probe_count, order_.size()) ||
           compute_penalty(rank + 1) > plan.penalty_limit)) {
        return;
      }
    }
    if (count == list_count ||
        (probe_count >= plan.min_probe_count && eligible_count >= plan.min_row_count))
      return;
  }
}

const float* Searcher::get_local_query(std::size_t list) {
  const std::size_t index = model_.list_transforms[list];
  if (!local_queries_[index]) {
    float* const out = &vectors_[(2 + index) * stride_];
    std::fill(out + model_.get_dimension(), out + stride_, 0.0F);
    local_queries_[index] = model_.transforms[index].rotation.apply(query_, out);
  }
  return local_queries_[index];
}

float Searcher::compute_base(std::size_t list, const float*& target) {
  list = model_.get_parent(list);
  const CompactMatrix& centroids = model_.get_local_centroids();
  const float* const query = get_local_query(list);
  if (is_product_) {
    target = query;
    return -centroids.dot_row(list, query);
  }
  target = &vectors_[stride_];
  return centroids.add_row(list, static_cast<float>(-1 / factor_), query, &vectors_[stride_]);
}

/// From 1 up. A query's neighbors are likely to be as unlike the training rows as it is.
float Searcher::measure_mismatch() {
  if (is_product_ || probes_.empty()) return 1;
  const float* residual = nullptr;
  const std::size_t list = model_.get_parent(probes_[0].list);
  const float squared_norm = compute_base(list, residual);
  const ScannedCode& code = model_.get_code(list);
  const float mismatch =
      code.measure_mismatch(code.estimate_gain(residual, workspace_), squared_norm);
  return std::max(std::min(mismatch, kMaxMismatch) / kUsualMismatch, 1.0F);
}

void Searcher::scan_lists(const SearchPlan& plan, float mismatch, kernels::Shortlist& shortlist) {
  const auto& lists = store_.get_lists();
  const ScannedCode* scored = nullptr;
  for (std::size_t i = 0; i < probes_.size(); ++i) {
    const auto [index, first_row] = probes_[i];
    const std::size_t next = probes_[std::min(i + 1, probes_.size() - 1)].list;
    model_.get_local_centroids().prefetch_row(model_.get_parent(next));
    const ScannedCode& code = model_.get_code(index);
    const bool is_overflow = index >= model_.get_list_count();
    const kernels::HeadWeights weights = code.get_head_weights();
    const float* target = nullptr;
    const float base = compute_base(index, target);
    if (!is_product_ || scored != &code || is_overflow)
      kernels_.build_tables(weights, target, tables_);
    scored = &code;
    const InvertedList& list = lists[index];
    kernels_.scan(
        {.blocks = list.get_blocks(),
         .row_count = list.size(),
         .head_bytes = list.get_head_bytes(),
         .scanned_bytes = weights.byte_count,
         .masks = filter_ ? filter_->get_masks(index) : nullptr,
         .first_row = first_row,
         .base = base,
         .norm_scale = is_product_ ? 1 : static_cast<float>(1 / factor_),
         .norm_weight =
             is_product_ ? 0 : code.head_share + kUnscannedWeight * (1 - code.head_share),
         .score_weight = is_product_ ? -plan.product_gain
                                     : -2 * plan.product_gain * (is_overflow ? 1 : mismatch),
         .upcoming = lists[next].get_blocks()},
        tables_, shortlist);
  }
  kernels_.trim(shortlist, 0);
}

void Searcher::refine(const SearchPlan& plan, const kernels::Shortlist& shortlist) {
  // The shortlist is in the order of the scan, but for the rows within one vector.
  const auto& lists = store_.get_lists();
  neighbors_.resize(shortlist.size);
  auto probe = probes_.begin();
  for (std::size_t i = 0; i < shortlist.size; ++i) {
    while (probe + 1 != probes_.end() && probe[1].first_row <= shortlist.rows[i]) ++probe;
    neighbors_[i].location = {probe->list,
                              static_cast<std::uint32_t>(shortlist.rows[i] - probe->first_row)};
    lists[probe->list].prefetch(neighbors_[i].location.row);
  }

  std::size_t current_list = lists.size();
  const float* target = nullptr;
  double base = 0;
  for (Neighbor& neighbor : neighbors_) {
    const auto [list, row] = neighbor.location;
    lists[list].read_record(row, workspace_.get_code());
    if (list != current_list) base = compute_base(current_list = list, target);
    const fixed::RowCode& code = model_.get_code(list);
    code.decode(workspace_);
    const auto products =
        fixed::compute_products(target, workspace_.get_values(), code.get_coefficient_count());
    const double product =
        plan.product_gain * products.dot / std::sqrt(products.squared_norm + 1e-37F);
    const double norm = read_norm({workspace_.get_code(), model_.bytes_per_vector});
    const double scaled = norm / factor_;
    neighbor.distance =
        is_product_ ? base - norm * product : base + scaled * (scaled - 2 * product);
  }
}

/// From keys in the query's units to the metric's distances.
void Searcher::convert_keys(std::size_t query) {
  const fixed::Embedding& embedding = model_.embedding;
  const double unit = factor_ * embedding.get_scale(),
               projection_factor = embedding.get_projection_factor();
  for (Neighbor& neighbor : neighbors_) {
    double& value = neighbor.distance;
    if (is_product_) {
      value = projection_factor *
              (queries_.center_products[query] - value * unit * embedding.get_scale());
    } else {
      value = std::max(value, 0.0) * unit * unit * projection_factor;
    }
    if (model_.metric == Metric::cosine)
      value = queries_.is_zero[query] ? 0 : std::max(1 - value / 2, -1.0);
  }
}

/// A zero row's cosine similarity is 0, so it goes before the first negative one.
void Searcher::add_zero_rows(std::size_t count) {
  const auto list = static_cast<std::uint32_t>(model_.get_zero_list());
  std::vector<Neighbor> zeros;
  for (std::uint32_t row = 0; zeros.size() < std::min(count, count_eligible(list)); ++row) {
    if (!filter_ ||
        filter_->get_masks(list)[row / kernels::kBlockRows] >> row % kernels::kBlockRows & 1)
      zeros.push_back({0, {list, row}});
  }
  const auto negative = std::ranges::find_if(
      neighbors_, [](const Neighbor& neighbor) { return neighbor.distance < 0; });
  neighbors_.insert(negative, zeros.begin(), zeros.end());
  neighbors_.resize(std::min(count, neighbors_.size()));
}

std::span<const Neighbor> Searcher::search(std::size_t query, const SearchPlan& plan) {
  if (plan.k == 0) return {};
  prepare(query);
  choose_lists(plan);
  const float mismatch = measure_mismatch();
  std::size_t size = round_count(static_cast<double>(plan.shortlist_size) * mismatch * mismatch);
  for (;; size *= kShortlistGrowth) {
    kernels::Shortlist& shortlist = shortlist_.reset(std::min(size, store_.size()));
    scan_lists(plan, mismatch, shortlist);
    refine(plan, shortlist);
    if (!plan.may_extend_shortlist || shortlist.size < size ||
        !is_shortlist_too_short({shortlist.keys, size}, neighbors_, plan.k))
      break;
  }

  const auto ranks_before = [](const Neighbor& a, const Neighbor& b) {
    return std::tie(a.distance, a.location.list, a.location.row) <
           std::tie(b.distance, b.location.list, b.location.row);
  };
  const auto end =
      neighbors_.begin() + static_cast<std::ptrdiff_t>(std::min(plan.k, neighbors_.size()));
  std::ranges::partial_sort(neighbors_, end, ranks_before);
  neighbors_.erase(end, neighbors_.end());
  convert_keys(query);
  if (count_eligible(model_.get_zero_list()) > 0) add_zero_rows(plan.k);
  require_format(neighbors_.size() == plan.k,
                 "the index is corrupt: some rows have no finite distance");
  return neighbors_;
}

}  // namespace featpress::ivf
