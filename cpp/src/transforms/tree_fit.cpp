// The rows are never rotated or copied. A node's scatter gives the variance of every rotated
// coordinate, so only the one that is cut is computed; and the larger child's scatter is its
// parent's less its sibling's.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/moments.hpp"
#include "linalg/moments.hpp"
#include "linalg/product.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"
#include "transforms/tree_nodes.hpp"

namespace featpress {
namespace {

// A scatter found by subtraction is recomputed once it is this much smaller than the scatter
// whose rounding error it carries. That happens deep in a tree, and beside outliers.
constexpr double kMaxCancellation = 256;
// Bounds the scatter matrices held at once by subtrees that are built concurrently.
constexpr std::size_t kScratchBytes = std::size_t{256} << 20;

// The value that would be at `rank` if sorted. Reorders `values`. Partitions without branching on
// the data, since half of such branches are mispredicted.
float select_nth(std::span<float> values, std::size_t rank) {
  const auto move_to_front = [&](auto&& belongs) {
    std::size_t front = 0;
    for (float& value : values) {
      std::swap(value, values[front]);
      front += belongs(values[front]);
    }
    return front;
  };
  // After 32 unbalanced partitions, nth_element takes over.
  for (int round = 0; round < 32 && values.size() > 16; ++round) {
    const float a = values.front(), b = values[values.size() / 2], c = values.back();
    const float pivot = std::clamp(c, std::min(a, b), std::max(a, b));
    std::size_t front = move_to_front([=](float value) { return value < pivot; });
    if (rank < front) {
      values = values.first(front);
      continue;
    }
    if (front == 0) {
      front = move_to_front([=](float value) { return value <= pivot; });
      if (rank < front) return pivot;
    }
    values = values.subspan(front);
    rank -= front;
  }
  std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(rank));
  return values[rank];
}

// A threshold in the gap next to the median, on whichever side splits tied values more evenly.
float find_median_threshold(std::span<const float> values) {
  Buffer<float> copy(values.begin(), values.end());
  const std::size_t n = values.size();
  const float median = select_nth(copy, (n - 1) / 2);

  float below = std::numeric_limits<float>::lowest(), above = std::numeric_limits<float>::max();
  std::size_t fewer = 0, more = 0;
  for (const float value : values) {
    fewer += value < median;
    more += value > median;
    // Tested in this order, each branch is rarely taken.
    if (value > below && value < above && value != median) (value < median ? below : above) = value;
  }
  if (fewer == 0 && more == 0) return median;
  (fewer > more ? above : below) = median;
  const float middle = std::midpoint(below, above);
  return middle < above ? middle : below;
}

template <class T>
class TreeBuilder {
 public:
  TreeBuilder(MatrixView<const T> rows, PartitionTree::Nodes& nodes)
      : rows_(rows), nodes_(nodes), width_(rows.cols), order_(rows.rows) {
    std::iota(order_.begin(), order_.end(), std::size_t{0});
  }

  void build(unsigned threads) {
    std::vector<Subtree> level;
    level.push_back(compute_subtree(0, order_, threads));
    require_finite_moments(level[0].moments);
    store_node(level[0]);
    rotation_.assign(nodes_.axes.begin(), nodes_.axes.begin() + width_ * width_);

    // Near the root the threads share each node's rows; further down each takes whole subtrees.
    const std::size_t subtree_bytes = (nodes_.height + 4) * width_ * width_ * sizeof(double);
    const std::size_t subtrees = std::min<std::size_t>(threads, kScratchBytes / subtree_bytes);
    while (level.size() < subtrees && level[0].node < nodes_.n_inner()) {
      std::vector<Subtree> next;
      for (Subtree& subtree : level) {
        auto [left, right] = split(std::move(subtree), threads);
        next.push_back(std::move(left));
        next.push_back(std::move(right));
      }
      level = std::move(next);
      parallel_for(level.size(), 1, threads,
                   [&](std::size_t i, std::size_t) { store_node(level[i]); });
    }
    const unsigned each = level.size() == 1 ? threads : 1;
    parallel_for(level.size(), 1, threads,
                 [&](std::size_t i, std::size_t) { build_descendants(std::move(level[i]), each); });
  }

 private:
  struct Subtree {
    std::size_t node;
    std::span<std::size_t> members;
    Moments moments;
    double source_trace;  // Of the scatter that this one was derived from.
  };

  Subtree compute_subtree(std::size_t node, std::span<std::size_t> members,
                          unsigned threads) const {
    Moments moments = row_moments(rows_, members, threads);
    const double trace = moments.trace();
    return {node, members, std::move(moments), trace};
  }

  // Non-finite values propagate to the moments, which saves valid input a pass.
  void require_finite_moments(const Moments& moments) const {
    // No row is further from the mean than the root of the trace, so coordinates cannot overflow.
    if (std::sqrt(std::abs(moments.trace())) < std::numeric_limits<float>::max() / 2) return;
    if constexpr (std::is_floating_point_v<T>) require_finite("X", rows_);
    fail("the values of X are too large for float32 arithmetic; scale them down");
  }

  void store_node(const Subtree& subtree) {
    const std::size_t node = subtree.node, parent = node == 0 ? 0 : (node - 1) / 2;
    const Moments& moments = subtree.moments;
    nodes_.counts[node] = moments.count;
    float* const mean = &nodes_.means[node * width_];
    if (moments.count > 0) {
      std::ranges::copy(moments.mean, mean);
    } else {
      std::copy_n(&nodes_.means[parent * width_], width_, mean);
    }
    float* const axes = &nodes_.axes[node * width_ * width_];
    if (node == 0 || moments.trace() > 0) {
      principal_axes(moments, {&nodes_.variances[node * width_], width_}, {axes, width_, width_});
    } else {
      std::copy_n(&nodes_.axes[parent * width_ * width_], width_ * width_, axes);
    }
  }

  // Builds everything under a subtree whose root is stored.
  void build_descendants(Subtree subtree, unsigned threads) {
    if (subtree.node >= nodes_.n_inner()) return;
    poll_interrupt();
    auto children = split(std::move(subtree), threads);
    parallel_for(2, 1, threads, [&](std::size_t i, std::size_t) {
      store_node(i == 0 ? children.first : children.second);
    });
    build_descendants(std::move(children.first), threads);
    build_descendants(std::move(children.second), threads);
  }

  std::pair<Subtree, Subtree> split(Subtree parent, unsigned threads) {
    const std::size_t node = parent.node;
    const std::size_t n_left =
        parent.moments.trace() > 0 ? partition_members(parent, threads) : keep_left(parent);
    const std::span<std::size_t> sides[] = {parent.members.first(n_left),
                                            parent.members.subspan(n_left)};
    const std::size_t small = sides[1].size() <= sides[0].size(), large = 1 - small;

    Subtree first = compute_subtree(2 * node + 1 + small, sides[small], threads);
    parent.moments -= first.moments;
    Subtree second{2 * node + 1 + large, sides[large], std::move(parent.moments),
                   parent.source_trace};
    if (second.moments.trace() * kMaxCancellation < second.source_trace) {
      second = compute_subtree(second.node, second.members, threads);
    }
    if (small == 1) std::swap(first, second);
    return {std::move(first), std::move(second)};
  }

  // Rows that do not vary have no median to cut at.
  std::size_t keep_left(const Subtree& subtree) {
    nodes_.thresholds[subtree.node] = std::numeric_limits<float>::max();
    return subtree.members.size();
  }

  // Sets the node's cut, moves the members that go left to the front, and returns their number.
  std::size_t partition_members(const Subtree& subtree, unsigned threads) {
    const std::span<std::size_t> members = subtree.members;
    nodes_.cut_axes[subtree.node] =
        subtree.node == 0 ? 0 : find_max_variance_axis(subtree.moments, threads);
    const std::vector<const float*> directions(kCutBlock, nodes_.cut_direction(subtree.node));
    Buffer<float> values(members.size());
    parallel_for(members.size(), 32 * kCutBlock, threads, [&](std::size_t begin, std::size_t end) {
      const T* pointers[kCutBlock];
      for (; begin < end; begin += kCutBlock) {
        const std::size_t count = std::min(kCutBlock, end - begin);
        for (std::size_t i = 0; i < count; ++i) pointers[i] = rows_.row(members[begin + i]);
        kernels::row_kernels<T>().coordinates(pointers, count, width_, nodes_.means.data(),
                                              directions.data(), &values[begin]);
      }
    });
    const float threshold = nodes_.thresholds[subtree.node] = find_median_threshold(values);

    // Both sides keep their order, so that later passes read memory forwards.
    Buffer<std::size_t> right(members.size());
    std::size_t n_left = 0;
    for (std::size_t i = 0; i < members.size(); ++i) {
      members[n_left] = right[i - n_left] = members[i];
      n_left += values[i] <= threshold;
    }
    std::copy_n(right.begin(), members.size() - n_left, members.subspan(n_left).begin());
    return n_left;
  }

  // The largest diagonal entry of R·scatter·Rᵀ, for the root's axes R.
  std::uint32_t find_max_variance_axis(const Moments& moments, unsigned threads) const {
    Buffer<double> product(width_ * width_);
    multiply<double>(MatrixView<const double>{rotation_.data(), width_, width_},
                     MatrixView<const double>{moments.scatter.data(), width_, width_},
                     {product.data(), width_, width_}, {.threads = threads});
    std::vector<double> variances(width_);
    for (std::size_t k = 0; k < width_; ++k) {
      const double* row = &product[k * width_];
      variances[k] = std::transform_reduce(row, row + width_, &rotation_[k * width_], 0.0);
    }
    return static_cast<std::uint32_t>(std::ranges::max_element(variances) - variances.begin());
  }

  MatrixView<const T> rows_;
  PartitionTree::Nodes& nodes_;
  std::size_t width_;
  Buffer<std::size_t> order_;
  std::vector<double> rotation_;
};

template <class T>
std::shared_ptr<const PartitionTree::Nodes> fit_nodes(MatrixView<const T> rows, unsigned height,
                                                      unsigned threads) {
  const std::size_t width = rows.cols;
  require(rows.rows > 0, "X needs at least one row to fit on");
  require(width >= 1 && width <= PartitionTree::kMaxFeatures, "X must have 1 to ",
          PartitionTree::kMaxFeatures, " columns, got ", width);
  require(height <= PartitionTree::kMaxHeight, "height must be at most ", PartitionTree::kMaxHeight,
          ", got ", height);

  auto nodes = std::make_shared<PartitionTree::Nodes>();
  nodes->n_features = width;
  nodes->height = std::min(height, static_cast<unsigned>(std::bit_width(rows.rows / 4)));
  const std::size_t n_nodes = nodes->n_nodes(), bytes = n_nodes * width * width * sizeof(float);
  require(bytes <= PartitionTree::kMaxBytes, "a tree of height ", nodes->height, " in ", width,
          " dimensions needs ", bytes >> 20, " MiB, and the limit is ",
          PartitionTree::kMaxBytes >> 20, " MiB; lower the height");
  nodes->counts.resize(n_nodes);
  nodes->means.resize(n_nodes * width);
  nodes->variances.resize(n_nodes * width);
  nodes->axes.resize(n_nodes * width * width);
  nodes->cut_axes.resize(nodes->n_inner());
  nodes->thresholds.resize(nodes->n_inner());
  TreeBuilder<T>(rows, *nodes).build(threads);
  return nodes;
}

}  // namespace

PartitionTree PartitionTree::fit(MatrixView<const float> rows, unsigned height, unsigned threads) {
  return PartitionTree(fit_nodes(rows, height, threads));
}

PartitionTree PartitionTree::fit(MatrixView<const std::uint8_t> rows, unsigned height,
                                 unsigned threads) {
  return PartitionTree(fit_nodes(rows, height, threads));
}

}  // namespace featpress
