#include "featpress/local_transforms.hpp"

#include <algorithm>

#include "base/buckets.hpp"
#include "base/lazy.hpp"
#include "kernels/coefficients.hpp"
#include "linalg/product.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

// Rows are grouped by leaf within a chunk, and multiplied a batch at a time.
constexpr std::size_t kChunkRows = 8192;
constexpr std::size_t kBatchRows = 48;

void require_dims(std::size_t dims, std::size_t n_features) {
  require(dims >= 1 && dims <= n_features, "dims must be 1 to ", n_features, ", got ", dims);
}

// Calls body(leaf, rows, matrix) on batches of the rows that share a leaf, where `matrix` is
// get_matrix(node), called once for a run of leaves that use the same node.
template <class GetMatrix, class Body>
void for_each_batch(std::span<const std::int32_t> nodes, std::span<const std::int32_t> ids,
                    GetMatrix&& get_matrix, Body&& body) {
  const Buckets<std::uint32_t> buckets(ids, nodes.size());
  const PackedMatrix<float>* matrix = nullptr;
  std::int32_t node = -1;
  for (std::size_t done = 0; done < ids.size();) {
    const std::size_t leaf = ids[buckets.order[done]],
                      count = std::min(kBatchRows, buckets.starts[leaf + 1] - done);
    if (node != nodes[leaf]) matrix = &get_matrix(node = nodes[leaf]);
    body(leaf, std::span(buckets.order).subspan(done, count), *matrix);
    done += count;
  }
}

}  // namespace

/// Each node's first axes, packed on first use, since packing takes longer than a few rows do.
struct LocalTransforms::LeadingAxes {
  static constexpr std::size_t kCount = 32;

  explicit LeadingAxes(std::size_t n_nodes) : of_node(n_nodes) {}

  std::vector<Lazy<PackedMatrix<float>>> of_node;
};

template <class T>
void LocalTransforms::transform_rows(MatrixView<const T> rows, std::span<std::int32_t> ids,
                                     MatrixView<float> coefficients, unsigned threads) const {
  const std::size_t width = tree_.n_features(), dims = coefficients.cols;
  require_dims(dims, width);
  require_shape("coefficients", coefficients, rows.rows, dims);
  tree_.route(rows, ids, threads);
  const auto pack = [&](std::size_t node, std::size_t count) {
    return PackedMatrix<float>(transposed(tree_.axes(node).slice(0, std::min(count, width))));
  };
  parallel_for(rows.rows, kChunkRows, threads, [&](std::size_t begin, std::size_t end) {
    const kernels::CenterCalls<T>& calls = kernels::active<kernels::CoefficientKernels>();
    const std::size_t capacity = std::min(kBatchRows, end - begin);
    Buffer<float> scratch(capacity * (width + dims));
    PackedMatrix<float> packed;
    for_each_batch(
        nodes_, ids.subspan(begin, end - begin),
        [&](std::size_t node) -> const PackedMatrix<float>& {
          if (dims > LeadingAxes::kCount) return packed = pack(node, dims);
          return leading_->of_node[node].get([&] { return pack(node, LeadingAxes::kCount); });
        },
        [&](std::size_t leaf, std::span<const std::uint32_t> batch,
            const PackedMatrix<float>& axes) {
          const MatrixView<float> centered{scratch.data(), batch.size(), width},
              projected{&scratch[capacity * width], batch.size(), dims};
          kernels::ValueRange range;
          calls.center(rows.slice(begin, end), batch.data(), {},
                       tree_.mean(tree_.leaf_node(leaf)).data(), 1, centered, range);
          multiply<float>(centered, axes, projected);
          for (std::size_t i = 0; i < batch.size(); ++i) {
            std::copy_n(projected.row(i), dims, coefficients.row(begin + batch[i]));
          }
        });
  });
}

LocalTransforms::LocalTransforms(PartitionTree tree, std::span<const std::int32_t> nodes)
    : tree_(std::move(tree)),
      nodes_(nodes.begin(), nodes.end()),
      leading_(std::make_shared<const LeadingAxes>(tree_.n_nodes())) {
  require(nodes.size() == tree_.n_leaves(), "nodes must name one node for each of the tree's ",
          tree_.n_leaves(), " leaves, got ", nodes.size());
  for (std::size_t leaf = 0; leaf < nodes.size(); ++leaf) {
    require(static_cast<std::size_t>(nodes[leaf]) < tree_.n_nodes(), "nodes must be 0 to ",
            tree_.n_nodes() - 1, ", got ", nodes[leaf], " for leaf ", leaf);
  }
}

void LocalTransforms::transform(MatrixView<const float> rows, std::span<std::int32_t> ids,
                                MatrixView<float> coefficients, unsigned threads) const {
  transform_rows(rows, ids, coefficients, threads);
}

void LocalTransforms::transform(MatrixView<const std::uint8_t> rows, std::span<std::int32_t> ids,
                                MatrixView<float> coefficients, unsigned threads) const {
  transform_rows(rows, ids, coefficients, threads);
}

void LocalTransforms::inverse_transform(std::span<const std::int32_t> ids,
                                        MatrixView<const float> coefficients,
                                        MatrixView<float> rows, unsigned threads) const {
  const std::size_t width = tree_.n_features(), dims = coefficients.cols;
  require_dims(dims, width);
  require_shape("Z", coefficients, ids.size(), dims);
  require_shape("rows", rows, ids.size(), width);
  parallel_for(rows.rows, kChunkRows, threads, [&](std::size_t begin, std::size_t end) {
    require_finite("Z", coefficients.slice(begin, end), begin);
    for (std::size_t i = begin; i < end; ++i) {
      require(static_cast<std::size_t>(ids[i]) < nodes_.size(), "ids must be 0 to ",
              nodes_.size() - 1, ", got ", ids[i], " in row ", i);
    }
    Buffer<float> gathered(kBatchRows * dims), offsets(kBatchRows * width);
    PackedMatrix<float> packed;
    for_each_batch(
        nodes_, ids.subspan(begin, end - begin),
        [&](std::size_t node) -> const PackedMatrix<float>& {
          return packed = PackedMatrix<float>(tree_.axes(node).slice(0, dims));
        },
        [&](std::size_t leaf, std::span<const std::uint32_t> batch,
            const PackedMatrix<float>& axes) {
          for (std::size_t i = 0; i < batch.size(); ++i) {
            std::copy_n(coefficients.row(begin + batch[i]), dims, &gathered[i * dims]);
          }
          multiply<float>(MatrixView<float>{gathered.data(), batch.size(), dims}, axes,
                          {offsets.data(), batch.size(), width});
          const auto mean = tree_.mean(tree_.leaf_node(leaf));
          for (std::size_t i = 0; i < batch.size(); ++i) {
            std::transform(mean.begin(), mean.end(), &offsets[i * width],
                           rows.row(begin + batch[i]), std::plus{});
          }
        });
  });
}

}  // namespace featpress
