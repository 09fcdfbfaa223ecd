// One thread's search: choose lists, scan their heads, and decode a shortlist.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "index/model.hpp"
#include "index/row_store.hpp"

namespace featpress::ivf {

struct Neighbor {
  double distance;  ///< Or similarity.
  Location location;
};

/// How much of the index a query reads.
struct SearchPlan {
  std::size_t k;
  std::size_t shortlist_size;  ///< At least k.
  float product_gain;
  /// A query probes at least `min_probe_count` lists that have eligible rows, and at least
  /// `min_row_count` of those rows. Up to `max_probe_count`, it goes on while within
  /// `penalty_limit`.
  std::size_t min_probe_count, min_row_count, max_probe_count = min_probe_count;
  double penalty_limit = 0;
  /// Repeat the scan with a longer shortlist for as long as the heads rank its rows poorly.
  bool may_extend_shortlist = false;
};

/// Queries probe from 0.4 to 2 times the average number of lists.
inline std::size_t get_min_probe_count(std::size_t average) { return ceil_div(2 * average, 5); }
inline std::size_t get_max_probe_count(std::size_t average) { return 2 * average; }

/// The plan that probes `probe_count` lists on average: fewer for a query that is much nearer to
/// its first list than to the others, and more for one that lies between many.
SearchPlan plan_probes(const SearchDefaults& defaults, std::size_t list_count, std::size_t k,
                       std::size_t probe_count, std::size_t shortlist_size);

/// The plan for `k` neighbors. An `n_probe` of 0 is the default.
SearchPlan plan_search(const Model& model, const RowStore& store, const Filter* filter,
                       std::size_t k, std::size_t n_probe);

class Searcher {
 public:
  /// All three must outlive this, unchanged. `filter` may be null.
  Searcher(const Model& model, const RowStore& store, const Filter* filter);

  /// Embeds queries [begin, end), which search() then numbers from 0.
  void load_queries(const InputRows& queries, const fixed::Embedding& embedder, std::size_t begin,
                    std::size_t end);

  /// Returns plan.k neighbors, best first, which last until the next call.
  std::span<const Neighbor> search(std::size_t query, const SearchPlan& plan);

  /// The penalty of each of a query's nearest `count` lists: its rank, from 1, times the tenth
  /// power of its squared distance over the nearest list's.
  std::vector<double> rank_lists(std::size_t query, std::size_t count);

 private:
  struct Probe {
    std::uint32_t list;
    std::int32_t first_row;  ///< Its first row's number in the shortlist.
  };

  std::size_t count_eligible(std::size_t list) const {
    return filter_ ? filter_->counts[list] : store_.get_lists()[list].size();
  }
  /// Rotates the query and scores the lists.
  void prepare(std::size_t query);
  void sort_lists(std::size_t count);
  double compute_penalty(std::size_t rank) const;
  void choose_lists(const SearchPlan& plan);
  const float* get_local_query(std::size_t list);
  /// What a row's key has from its list alone. Points `target` to what its residual is compared
  /// with.
  float compute_base(std::size_t list, const float*& target);
  float measure_mismatch();
  void scan_lists(const SearchPlan& plan, float mismatch, kernels::Shortlist& shortlist);
  void refine(const SearchPlan& plan, const kernels::Shortlist& shortlist);
  void convert_keys(std::size_t query);
  void add_zero_rows(std::size_t count);

  const Model& model_;
  const RowStore& store_;
  const Filter* filter_;
  const kernels::ListScanKernels& kernels_;
  const bool is_product_;
  const std::size_t stride_;

  fixed::EmbeddedRows queries_;
  const float* query_ = nullptr;  ///< Rotated, in units of factor_.
  double factor_ = 1, query_squared_norm_ = 0;
  Buffer<float> vectors_;  ///< The rotated query, a residual, and the query for each transform.
  std::vector<const float*> local_queries_;
  Buffer<float> list_keys_;
  std::vector<std::uint64_t> order_;
  std::vector<Probe> probes_;
  ShortlistBuffer shortlist_;
  fixed::Workspace workspace_;
  std::vector<Neighbor> neighbors_;
  kernels::ScoreTables tables_;
};

}  // namespace featpress::ivf
