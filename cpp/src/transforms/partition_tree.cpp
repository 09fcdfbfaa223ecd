#include "featpress/partition_tree.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/moments.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"
#include "transforms/tree_nodes.hpp"

namespace featpress {
namespace {

constexpr FrameKind kFrameKind{"FPPT", 1, "partition tree"};

template <class T>
void route_rows(const PartitionTree::Nodes& nodes, MatrixView<const T> rows,
                std::span<std::int32_t> leaves, unsigned threads) {
  require_shape("X", rows, leaves.size(), nodes.n_features);
  // A block descends one level at a time, so that its rows' dot products overlap, and is small
  // enough to stay in L1 meanwhile.
  const std::size_t block = std::clamp<std::size_t>(32768 / (rows.cols * sizeof(T)), 1, kCutBlock);
  parallel_for(rows.rows, 16 * block, threads, [&](std::size_t begin, std::size_t end) {
    const T* pointers[kCutBlock];
    const float* directions[kCutBlock];
    float values[kCutBlock];
    for (; begin < end; begin += block) {
      const std::size_t count = std::min(block, end - begin);
      if constexpr (std::is_floating_point_v<T>) {
        require_finite("X", rows.slice(begin, begin + count), begin);
      }
      std::size_t node_indices[kCutBlock] = {};
      for (std::size_t i = 0; i < count; ++i) pointers[i] = rows.row(begin + i);
      for (unsigned level = 0; level < nodes.height; ++level) {
        for (std::size_t i = 0; i < count; ++i)
          directions[i] = nodes.cut_direction(node_indices[i]);
        kernels::row_kernels<T>().coordinates(pointers, count, rows.cols, nodes.means.data(),
                                              directions, values);
        for (std::size_t i = 0; i < count; ++i) {
          node_indices[i] =
              2 * node_indices[i] + 1 + (values[i] > nodes.thresholds[node_indices[i]]);
        }
      }
      for (std::size_t i = 0; i < count; ++i) {
        leaves[begin + i] = static_cast<std::int32_t>(node_indices[i] - nodes.n_inner());
      }
    }
  });
}

std::size_t validate_node(const PartitionTree::Nodes& nodes, std::size_t node) {
  require(node < nodes.n_nodes(), "node must be below ", nodes.n_nodes(), ", got ", node);
  return node;
}

template <class Values>
void read_finite(ByteReader& reader, std::size_t count, Values& values) {
  const auto bytes = reader.take(count, sizeof(values[0]));
  values.resize(count);
  std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(values.data()));
  require_format(std::ranges::all_of(values, [](auto value) { return std::isfinite(value); }),
                 "the partition tree contains NaN or infinity");
}

}  // namespace

PartitionTree::PartitionTree(std::shared_ptr<const Nodes> nodes) : nodes_(std::move(nodes)) {}

std::size_t PartitionTree::n_features() const { return nodes_->n_features; }

unsigned PartitionTree::height() const { return nodes_->height; }

std::uint64_t PartitionTree::count(std::size_t node) const {
  return nodes_->counts[validate_node(*nodes_, node)];
}

std::span<const float> PartitionTree::mean(std::size_t node) const {
  return {&nodes_->means[validate_node(*nodes_, node) * n_features()], n_features()};
}

std::span<const double> PartitionTree::variances(std::size_t node) const {
  return {&nodes_->variances[validate_node(*nodes_, node) * n_features()], n_features()};
}

MatrixView<const float> PartitionTree::axes(std::size_t node) const {
  const std::size_t width = n_features();
  return {&nodes_->axes[validate_node(*nodes_, node) * width * width], width, width};
}

void PartitionTree::route(MatrixView<const float> rows, std::span<std::int32_t> leaves,
                          unsigned threads) const {
  route_rows(*nodes_, rows, leaves, threads);
}

void PartitionTree::route(MatrixView<const std::uint8_t> rows, std::span<std::int32_t> leaves,
                          unsigned threads) const {
  route_rows(*nodes_, rows, leaves, threads);
}

std::vector<std::uint8_t> PartitionTree::to_bytes() const {
  ByteWriter writer;
  writer.put(static_cast<std::uint32_t>(n_features()));
  writer.put(static_cast<std::uint8_t>(height()));
  const auto put = [&](const auto& values) { writer.put_array(values.data(), values.size()); };
  put(nodes_->counts);
  put(nodes_->means);
  put(nodes_->variances);
  put(nodes_->axes);
  put(nodes_->cut_axes);
  put(nodes_->thresholds);
  return write_frame(kFrameKind, writer);
}

PartitionTree PartitionTree::from_bytes(std::span<const std::uint8_t> bytes) {
  ByteReader reader = read_frame(kFrameKind, bytes);
  auto nodes = std::make_shared<Nodes>();
  const std::size_t width = nodes->n_features = reader.get<std::uint32_t>();
  nodes->height = reader.get<std::uint8_t>();
  require_format(width >= 1 && width <= kMaxFeatures && nodes->height <= kMaxHeight,
                 "the partition tree claims ", width, " dimensions and height ", nodes->height);
  const std::size_t n_nodes = nodes->n_nodes();
  nodes->counts = reader.get_array<std::uint64_t>(n_nodes);
  read_finite(reader, n_nodes * width, nodes->means);
  read_finite(reader, n_nodes * width, nodes->variances);
  read_finite(reader, n_nodes * width * width, nodes->axes);
  nodes->cut_axes = reader.get_array<std::uint32_t>(nodes->n_inner());
  read_finite(reader, nodes->n_inner(), nodes->thresholds);
  reader.require_end();
  for (const std::uint32_t axis : nodes->cut_axes) {
    require_format(axis < width, "the partition tree cuts axis ", axis, " of ", width);
  }
  return PartitionTree(std::move(nodes));
}

}  // namespace featpress
