#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "index/searcher.hpp"
#include "index/state.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using namespace ivf;

/// A range search asks for this many neighbors, and then for four times as many until one is out.
constexpr std::size_t kFirstRangeCount = 32;

std::string describe_id(const Ids& ids, std::size_t i) {
  if (const auto* integers = std::get_if<0>(&ids)) return concat((*integers)[i]);
  return concat("'", std::get<1>(ids)[i], "'");
}

IdList list_ids_at(const RowStore& store, std::span<const Location> locations) {
  IdList ids{{}, {}, store.has_string_ids()};
  for (const Location location : locations) store.append_id(location, ids);
  return ids;
}

std::vector<std::uint8_t> serialize(const Model& model) {
  ByteWriter writer;
  model.write(writer);
  return std::move(writer.bytes);
}

/// `model`, which is not trained, with another center.
std::shared_ptr<const Model> make_centered(const Model& model, std::vector<double> center) {
  return std::make_shared<const Model>(
      Model::make_untrained(model.embedding.get_feature_count(), model.bytes_per_vector,
                            model.metric, model.embedding.get_seed(), std::move(center),
                            model.transforms[0].code.get_head_bit_count()));
}

bool differ_only_in_center(const Model& a, const Model& b) {
  return !a.embedding.is_trained() && !b.embedding.is_trained() &&
         serialize(*make_centered(a, {})) == serialize(*make_centered(b, {}));
}

/// A code without training errs in proportion to a row's norm. If the first rows lie so far from
/// the origin that this would hide their differences, the index codes rows relative to their mean.
std::shared_ptr<const Model> choose_model(const Index::State& state, const InputRows& rows) {
  const Model& initial = *state.initial_model;
  initial.embedding.check_width(rows, "X");
  if (state.is_model_final || count_rows(rows) == 0) return state.get_model();
  initial.embedding.check_columns(rows);
  const double max_ratio = std::min(initial.transforms[0].code.get_relative_error(), 0.01);
  std::vector<double> center = initial.embedding.find_offset(rows, max_ratio);
  return center.empty() ? state.initial_model : make_centered(initial, std::move(center));
}

/// Joins the neighbors that find_neighbors(searcher, query, make_plan) gives for each query.
SearchResult search_each(const Index::State& state, const InputRows& queries, std::size_t first_k,
                         const SearchOptions& options, unsigned threads,
                         const auto& find_neighbors) {
  const auto lock = state.lock.lock_for_reading();
  const Model& model = *state.model;
  const RowStore& store = state.store;
  model.embedding.check_width(queries, "queries");
  std::optional<Filter> storage;
  const Filter* const filter =
      options.allowed_ids ? &storage.emplace(store.make_filter(*options.allowed_ids)) : nullptr;
  const auto make_plan = [&](std::size_t k) {
    return plan_search(model, store, filter, k, options.n_probe);
  };
  const SearchPlan plan = make_plan(first_k);
  const std::size_t query_count = count_rows(queries);
  require_memory(40.0 * static_cast<double>(query_count) * static_cast<double>(plan.k),
                 "the result");

  // A chunk of queries takes about a millisecond.
  const std::size_t scanned_bytes =
      store.size() / model.get_list_count() * plan.max_probe_count * model.bytes_per_vector;
  const std::size_t grain =
      std::clamp<std::size_t>((std::size_t{1} << 25) / (scanned_bytes + 1), 1,
                              std::min<std::size_t>(32, model.embedding.get_chunk_size()));
  std::vector<std::vector<Neighbor>> chunks(ceil_div(query_count, grain));
  SearchResult result{
      std::vector<std::size_t>(query_count + 1), {}, {{}, {}, store.has_string_ids()}};
  parallel_for(query_count, grain, threads, [&](std::size_t begin, std::size_t end) {
    Searcher searcher(model, store, filter);
    searcher.load_queries(queries, model.embedding, begin, end);
    std::vector<Neighbor>& chunk = chunks[begin / grain];
    for (std::size_t query = begin; query < end; ++query) {
      const std::span<const Neighbor> neighbors =
          find_neighbors(searcher, query - begin, plan, make_plan);
      chunk.insert(chunk.end(), neighbors.begin(), neighbors.end());
      result.starts[query + 1] = neighbors.size();
    }
  });
  for (std::size_t query = 0; query < query_count; ++query)
    result.starts[query + 1] += result.starts[query];
  result.distances.reserve(result.starts.back());
  result.ids.integers.reserve(result.ids.are_strings ? 0 : result.starts.back());
  for (const auto& chunk : chunks) {
    for (const Neighbor& neighbor : chunk) {
      result.distances.push_back(neighbor.distance);
      store.append_id(neighbor.location, result.ids);
    }
  }
  return result;
}

}  // namespace

Index::Index(std::unique_ptr<State> state) : state_(std::move(state)) {}
Index::Index(Index&&) noexcept = default;
Index& Index::operator=(Index&&) noexcept = default;
Index::~Index() = default;

Index::Index(std::size_t n_features, std::size_t bytes_per_vector, Metric metric,
             std::uint64_t seed)
    : Index(std::make_unique<State>(
          Model::make_untrained(n_features, bytes_per_vector, metric, seed))) {}

Index Index::clone_empty() const {
  const auto lock = state_->lock.lock_for_reading();
  auto state = std::make_unique<State>(state_->model);
  state->is_model_final = state_->is_model_final.load();
  return Index(std::move(state));
}

std::size_t Index::n_features() const {
  return state_->initial_model->embedding.get_feature_count();
}
std::size_t Index::bytes_per_vector() const { return state_->initial_model->bytes_per_vector; }
Metric Index::metric() const { return state_->initial_model->metric; }
std::size_t Index::n_lists() const { return state_->initial_model->get_list_count(); }
std::size_t Index::n_transforms() const { return state_->initial_model->transforms.size(); }
std::size_t Index::n_probe() const { return state_->initial_model->defaults.probe_count; }

std::size_t Index::size() const {
  const auto lock = state_->lock.lock_for_reading();
  return state_->store.size();
}

std::size_t Index::nbytes() const {
  const auto lock = state_->lock.lock_for_reading();
  return state_->model->count_bytes() + state_->store.count_bytes();
}

IdList Index::list_ids() const {
  const auto lock = state_->lock.lock_for_reading();
  return list_ids_at(state_->store, state_->store.list_locations());
}

void Index::add(const InputRows& rows, const std::optional<Ids>& ids, unsigned threads) {
  const std::size_t row_count = count_rows(rows);
  const std::size_t id_count =
      ids ? std::visit([](const auto& span) { return span.size(); }, *ids) : row_count;
  require(id_count == row_count, "ids must have one entry for each of ", row_count, " rows, got ",
          id_count);
  // The rows are coded again if another thread's first rows set the center meanwhile.
  for (;;) {
    const auto model = choose_model(*state_, rows);
    const CodedRows coded = model->encode(rows, model->embedding, threads);
    const auto lock = state_->lock.lock_for_writing();
    if (state_->is_model_final && model != state_->model) continue;
    state_->add_rows(model, coded, ids ? *ids : Ids(state_->store.make_next_ids(row_count)));
    return;
  }
}

std::size_t Index::remove(const Ids& ids) {
  const auto lock = state_->lock.lock_for_writing();
  return state_->store.remove(ids);
}

void Index::merge(const Index& other, bool replace) {
  std::shared_ptr<const Model> model;
  CodedRows rows;
  IdList ids;
  {
    const auto lock = other.state_->lock.lock_for_reading();
    const std::vector<Location> locations = other.state_->store.list_locations();
    model = other.state_->model;
    rows = other.state_->store.read_rows(locations);
    ids = list_ids_at(other.state_->store, locations);
  }
  const auto lock = state_->lock.lock_for_writing();
  if (model == state_->model || serialize(*model) == serialize(*state_->model)) {
    model = state_->model;
  } else {
    require(differ_only_in_center(*model, *state_->model),
            "the indexes have different models; make one from the other with clone_empty()");
    require(!state_->is_model_final || rows.lists.empty(),
            "the indexes code rows relative to different centers, which their first rows set; "
            "call clone_empty() after the first add(), or use a fitted index");
  }
  if (!replace) {
    const auto known = state_->store.locate(ids.view());
    for (std::size_t i = 0; i < known.size(); ++i) {
      if (known[i])
        fail("both indexes have the id ", describe_id(ids.view(), i),
             "; give their rows distinct ids, or pass replace");
    }
  }
  state_->add_rows(model, rows, ids.view());
}

SearchResult Index::search(const InputRows& queries, std::size_t k, const SearchOptions& options,
                           unsigned threads) const {
  require(k > 0, "k must be at least 1, got 0");
  return search_each(*state_, queries, k, options, threads,
                     [](Searcher& searcher, std::size_t query, const SearchPlan& plan,
                        const auto&) { return searcher.search(query, plan); });
}

SearchResult Index::range_search(const InputRows& queries, double radius,
                                 const SearchOptions& options, unsigned threads) const {
  require(!std::isnan(radius), "radius must be a number, got NaN");
  const auto is_outside = [radius, is_distance = metric() == Metric::l2](const Neighbor& neighbor) {
    return is_distance ? neighbor.distance > radius : neighbor.distance < radius;
  };
  return search_each(
      *state_, queries, kFirstRangeCount, options, threads,
      [&](Searcher& searcher, std::size_t query, SearchPlan plan, const auto& make_plan) {
        for (std::size_t k = kFirstRangeCount;; plan = make_plan(k *= 4)) {
          const auto neighbors = searcher.search(query, plan);
          const auto count = static_cast<std::size_t>(std::ranges::find_if(neighbors, is_outside) -
                                                      neighbors.begin());
          // Recall is lowest among the last of k neighbors, so those must be outside.
          if (neighbors.size() < k || 4 * count < 3 * k) return neighbors.first(count);
          poll_interrupt();
        }
      });
}

void Index::reconstruct(const Ids& ids, MatrixView<float> out, unsigned threads) const {
  CodedRows rows;
  {
    const auto lock = state_->lock.lock_for_reading();
    std::vector<Location> locations;
    for (const auto& location : state_->store.locate(ids)) {
      if (!location)
        fail<std::out_of_range>("the index has no id ", describe_id(ids, locations.size()));
      locations.push_back(*location);
    }
    rows = state_->store.read_rows(locations);
  }
  require_shape("out", out, rows.lists.size(), n_features());
  state_->get_model()->decode(rows, out, threads);
}

}  // namespace featpress
