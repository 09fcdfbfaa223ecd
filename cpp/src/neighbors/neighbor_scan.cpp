#include "neighbors/neighbor_scan.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "kernels/dispatch.hpp"
#include "neighbors/prefilter_rows.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::detail {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Puts `neighbor` at the position of the heap's worst entry.
void replace_worst(Neighbor* heap, std::size_t size, Neighbor neighbor) {
  std::size_t hole = 0;
  for (std::size_t child = 1; child < size; child = 2 * hole + 1) {
    if (child + 1 < size && ranks_before(heap[child], heap[child + 1])) ++child;
    if (!ranks_before(neighbor, heap[child])) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = neighbor;
}

// What the threads of a pass share.
class Pass {
 public:
  Pass(const Vectors& all_queries, const Vectors& some_rows, std::size_t first, Metric chosen,
       MatrixView<Neighbor> all_heaps, unsigned threads)
      : queries(all_queries), rows(some_rows), first_row(first), metric(chosen), heaps(all_heaps) {
    if (!uses_prefilter()) return;
    // In a few dimensions, neighbors are nearer each other than integers resolve. And a few
    // queries do not repay rounding the rows.
    if (dimension_of(rows) < 12 || count_of(queries) <= table.vector_width)
      prefilter_index_ = table.prefilter_count - 1;
    encode_rows(threads);
  }

  // Encoding a vector costs as much as comparing it exactly with about two others.
  bool uses_prefilter() const { return count_of(queries) > 2 && count_of(rows) > 2 * heaps.cols; }

  // The rows, encoded for the current prefilter.
  const PrefilterRows& get_prefilter_rows() const {
    return *current_.load(std::memory_order_acquire);
  }

  // Tight clusters and outliers can leave a prefilter passing so many pairs that the next, more
  // precise one is cheaper. The answer is the same either way.
  void record_false_positives(const kernels::Prefilter& prefilter, std::ptrdiff_t count,
                              std::size_t pair_count) {
    if (prefilter.pairs_per_false_positive == 0) return;
    const auto allowed =
        static_cast<std::ptrdiff_t>(pair_count / prefilter.pairs_per_false_positive);
    if (count <= allowed && excess_.load(std::memory_order_relaxed) == 0) return;
    const std::lock_guard lock(mutex_);
    if (&prefilter != table.prefilters + prefilter_index_) return;
    excess_ = std::max<std::ptrdiff_t>(excess_ + count - allowed, 0);
    // Encoding a row again costs about two exact comparisons.
    if (std::cmp_less_equal(excess_.load(), 2 * count_of(rows))) return;
    excess_ = 0;
    ++prefilter_index_;
    encode_rows(1);
  }

  const kernels::NeighborKernels& table = kernels::active<kernels::NeighborKernels>();
  const Vectors& queries;
  const Vectors& rows;
  const std::size_t first_row;
  const Metric metric;
  const MatrixView<Neighbor> heaps;

 private:
  void encode_rows(unsigned threads) {
    current_ = &encoded_rows_[prefilter_index_].emplace(table, table.prefilters[prefilter_index_],
                                                        metric, rows, threads);
  }

  std::mutex mutex_;
  std::atomic<const PrefilterRows*> current_ = nullptr;
  std::optional<PrefilterRows> encoded_rows_[kernels::kMaxPrefilters];
  std::size_t prefilter_index_ = 0;
  // False positives beyond those that the prefilter's speed pays for.
  std::atomic<std::ptrdiff_t> excess_ = 0;
};

// Takes one panel of queries after another through all rows of a pass.
class PanelScanner {
 public:
  explicit PanelScanner(Pass& pass)
      : pass_(pass),
        width_(pass.table.panel_width),
        dimension_(dimension_of(pass.rows)),
        block_rows_(PrefilterRows::block_rows(dimension_)),
        exact_queries_(std::min(width_, count_of(pass.queries)) * dimension_),
        lanes_(width_),
        words_(pass.uses_prefilter() ? width_ * dimension_ : 0),
        scales_(width_),
        limits_(width_),
        scores_(score_count()),
        minima_(score_count() / kernels::kNeighborTile),
        positions_(score_count()) {}

  void scan(std::size_t first_query, std::size_t end_query) {
    load_queries(first_query, end_query);
    const std::size_t n_rows = count_of(pass_.rows);
    for (std::size_t begin = 0; begin < n_rows; begin += block_rows_) {
      const std::size_t end = std::min(begin + block_rows_, n_rows);
      std::visit([&](const auto& rows) { scan_block(rows, begin, end); }, pass_.rows);
    }
  }

 private:
  struct Lane {
    Neighbor* heap;
    double norm;  // of the query as given; for cosine only
    Extent extent;
    double offset;  // key = score + offset, give or take the slack
    double slack;
  };

  std::size_t score_count() const {
    if (!pass_.uses_prefilter()) return 0;
    return width_ * std::min(block_rows_, count_of(pass_.rows) + kernels::kNeighborTile);
  }

  double* exact_query(std::size_t lane) { return exact_queries_.data() + lane * dimension_; }

  void load_queries(std::size_t first_query, std::size_t end_query) {
    first_query_ = first_query;
    n_lanes_ = end_query - first_query;
    encoded_for_ = nullptr;
    std::visit(
        [&](const auto& queries) {
          const auto& element = element_kernels(pass_.table, queries.data);
          for (std::size_t lane = 0; lane < n_lanes_; ++lane) {
            element.widen(queries.row(first_query + lane), dimension_, exact_query(lane));
            lanes_[lane].heap = pass_.heaps.row(first_query + lane);
            if (pass_.metric == Metric::cosine)
              lanes_[lane].norm = std::sqrt(require_finite_query(lane));
          }
        },
        pass_.queries);
  }

  double require_finite_query(std::size_t lane) {
    const double squared_norm = pass_.table.float64.squared_norm(exact_query(lane), dimension_);
    require(squared_norm < 1e300, "query ", first_query_ + lane,
            " holds NaN, infinity or a value beyond 1e150");
    return squared_norm;
  }

  void encode_queries(const PrefilterEncoder& encoder) {
    std::vector<float> scratch = encoder.make_scratch();
    std::vector<std::int32_t> words(encoder.padded_words());
    const std::size_t n_words = encoder.n_words();
    if (n_lanes_ < width_) {
      std::fill_n(words_.data(), n_words * width_, 0);
      std::fill_n(scales_.data(), width_, 0.0f);
      std::fill_n(limits_.data(), width_, -kInfinity);
    }
    queries_can_be_prefiltered_ = true;
    for (std::size_t lane = 0; lane < n_lanes_; ++lane) {
      const auto encoding =
          encoder.encode(pass_.queries, first_query_ + lane, false, scratch, words.data());
      std::int32_t* column = words_.data() + lane;
      for (std::size_t word = 0; word < n_words; ++word) column[word * width_] = words[word];
      scales_[lane] = encoding.scale;
      lanes_[lane].extent = Extent::from_squares(encoding.squared_norm, encoding.squared_error);
      lanes_[lane].offset = pass_.metric == Metric::l2 ? encoding.squared_norm : 0;
      queries_can_be_prefiltered_ &= lanes_[lane].extent.can_be_prefiltered();
    }
    encoded_for_ = &encoder;
  }

  template <class T>
  void scan_block(const MatrixView<const T>& rows, std::size_t begin, std::size_t end) {
    if (pass_.uses_prefilter()) {
      const PrefilterRows& encoded_rows = pass_.get_prefilter_rows();
      if (encoded_for_ != &encoded_rows.encoder()) encode_queries(encoded_rows.encoder());
      if (queries_can_be_prefiltered_ &&
          encoded_rows.extent(begin / block_rows_).can_be_prefiltered()) {
        return prefilter_block(encoded_rows, rows, begin, end);
      }
    }
    for (std::size_t row = begin; row < end; ++row) {
      for (std::size_t lane = 0; lane < n_lanes_; ++lane) offer(lane, rows, row);
    }
  }

  // The highest score that a row can have and still belong in the lane's heap. The slack is
  // generous enough to cover this rounding to float.
  void update_limit(std::size_t lane) {
    const Lane& state = lanes_[lane];
    limits_[lane] =
        static_cast<float>(std::min(state.heap[0].key - state.offset + state.slack, 1e38));
  }

  template <class T>
  void prefilter_block(const PrefilterRows& encoded_rows, const MatrixView<const T>& rows,
                       std::size_t begin, std::size_t end) {
    const PrefilterEncoder& encoder = encoded_rows.encoder();
    const std::size_t index = begin / block_rows_;
    for (std::size_t lane = 0; lane < n_lanes_; ++lane) {
      lanes_[lane].slack = encoder.slack(lanes_[lane].extent, encoded_rows.extent(index));
      update_limit(lane);
    }
    const kernels::RowBlock block = encoded_rows.block(index);
    encoder.prefilter().score({words_.data(), scales_.data(), encoder.n_words(), n_lanes_}, block,
                              scores_.data(), minima_.data());
    // Early on the heaps rule out little, so the k best scores of this block are checked first.
    const std::size_t k = pass_.heaps.cols;
    if (k <= kernels::kMaxPrefilterRank && pass_.first_row + begin < 4 * block_rows_) {
      pass_.table.lower_limits(minima_.data(), block.n_tiles, k, limits_.data());
      check_candidates(rows, begin, block.n_tiles);
      for (std::size_t lane = 0; lane < n_lanes_; ++lane) update_limit(lane);
    }
    const std::ptrdiff_t false_positives = check_candidates(rows, begin, block.n_tiles);
    pass_.record_false_positives(encoder.prefilter(), false_positives, (end - begin) * width_);
  }

  // Compares exactly, once, each pair whose score is within its limit. Returns how many of them
  // did not enter a heap.
  template <class T>
  std::ptrdiff_t check_candidates(const MatrixView<const T>& rows, std::size_t begin,
                                  std::size_t n_tiles) {
    const std::size_t count = pass_.table.collect(scores_.data(), minima_.data(), n_tiles,
                                                  limits_.data(), positions_.data());
    const int width_bits = std::countr_zero(width_);
    std::ptrdiff_t false_positives = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t position = positions_[i];
      const std::size_t lane = position & (width_ - 1);
      if (scores_[position] > limits_[lane]) continue;
      scores_[position] = kInfinity;
      if (offer(lane, rows, begin + (position >> width_bits))) {
        update_limit(lane);
      } else {
        ++false_positives;
      }
    }
    return false_positives;
  }

  template <class T>
  double exact_key(std::size_t lane, const T* row) {
    const auto& element = element_kernels(pass_.table, row);
    if (pass_.metric == Metric::l2)
      return element.squared_distance(exact_query(lane), row, dimension_);
    const double dot = element.dot(exact_query(lane), row, dimension_);
    if (pass_.metric == Metric::ip) return -dot;
    const double norms = lanes_[lane].norm * std::sqrt(element.squared_norm(row, dimension_));
    if (!std::isfinite(norms)) return norms;
    return norms == 0 ? -0.0 : -std::clamp(dot / norms, -1.0, 1.0);
  }

  template <class T>
  bool offer(std::size_t lane, const MatrixView<const T>& rows, std::size_t row) {
    const Neighbor neighbor{exact_key(lane, rows.row(row)),
                            static_cast<std::int64_t>(pass_.first_row + row)};
    if (!std::isfinite(neighbor.key)) [[unlikely]] {
      require_finite_query(lane);
      fail("row ", neighbor.row, " holds NaN, infinity or a value beyond 1e150");
    }
    Neighbor* heap = lanes_[lane].heap;
    if (!ranks_before(neighbor, heap[0])) return false;
    replace_worst(heap, pass_.heaps.cols, neighbor);
    return true;
  }

  Pass& pass_;
  const std::size_t width_;
  const std::size_t dimension_;
  const std::size_t block_rows_;
  std::size_t first_query_ = 0;
  std::size_t n_lanes_ = 0;
  const PrefilterEncoder* encoded_for_ = nullptr;
  bool queries_can_be_prefiltered_ = false;
  Buffer<double> exact_queries_;
  std::vector<Lane> lanes_;
  Buffer<std::int32_t> words_;
  Buffer<float> scales_;
  Buffer<float> limits_;
  Buffer<float> scores_;
  Buffer<float> minima_;
  Buffer<std::uint32_t> positions_;
};

}  // namespace

void scan_rows(const Vectors& queries, const Vectors& rows, std::size_t first_row, Metric metric,
               MatrixView<Neighbor> heaps, unsigned threads) {
  Pass pass(queries, rows, first_row, metric, heaps, threads);
  const std::size_t width = pass.table.panel_width;
  // Chunks of about 2^25 multiply-adds, a tenth of a millisecond or more: well above the cost of a
  // thread, and of a scanner's buffers.
  const std::size_t panel_work = width * (count_of(rows) + 256) * dimension_of(rows);
  const std::size_t grain = width * ((std::size_t{1} << 25) / panel_work + 1);
  parallel_for(count_of(queries), grain, threads, [&](std::size_t begin, std::size_t end) {
    PanelScanner scanner(pass);
    for (std::size_t first = begin; first < end; first += width)
      scanner.scan(first, std::min(first + width, end));
  });
}

}  // namespace featpress::detail
