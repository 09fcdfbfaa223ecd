// From a partition tree and its merge to a mixture.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/buckets.hpp"
#include "mixture/estimator.hpp"
#include "mixture/fit.hpp"
#include "mixture/goal.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::mixture {
namespace {

/// Rounds of moving rows to their lowest-cost cluster and estimating the clusters again.
constexpr int kRefinements = 10;

std::vector<std::uint8_t> compute_levels(MatrixView<const float> axes,
                                         MatrixView<const float> covariance) {
  const std::size_t n = covariance.rows;
  Buffer<float> product(n * n);
  multiply<float>(covariance, axes, {product.data(), n, n});
  std::vector<double> variances(n);
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t k = 0; k < n; ++k) variances[k] += axes(i, k) * product[i * n + k];
  }
  return variances_to_levels(variances);
}

/// Measures each cluster along the rounded axes of get_basis(transforms[cluster]).
MixtureParameters make_parameters(const MixtureEstimator& estimator,
                                  std::span<const std::uint16_t> transforms,
                                  std::size_t transform_count, const auto& get_basis,
                                  const MixtureOptions& options) {
  const std::size_t n = estimator.clusters().n_features();
  MixtureParameters parameters{estimator.clusters(),
                               {0, 0, std::vector<std::int16_t>(n), {}},
                               std::vector<Basis>(transform_count)};
  std::vector<Cluster>& clusters = parameters.clusters.list;
  const Buckets<std::size_t> clusters_by_transform(transforms, transform_count);
  parallel_for(transform_count, 1, options.threads, [&](std::size_t t, std::size_t) {
    parameters.bases[t] = get_basis(t);
    const PaddedMatrix axes = expand_basis<float>(parameters.bases[t]);
    for (const std::size_t c : clusters_by_transform[t]) {
      clusters[c].transform = static_cast<std::uint16_t>(t);
      clusters[c].levels = compute_levels(axes.view(), estimator.get_covariance(c));
    }
    if (t > 0) return;
    parameters.root.levels =
        compute_levels(axes.view(), {estimator.compute_total_covariance().data(), n, n});
  });
  if (clusters.size() == 1) parameters.root = clusters[0];
  set_gains(parameters, options.goal);
  return parameters;
}

/// The distinct nodes of a merge, and for each leaf the index of its node among them.
struct LeafGroups {
  LeafGroups(const PartitionTree& tree, std::span<const std::int32_t> leaf_nodes)
      : nodes(leaf_nodes.begin(), leaf_nodes.end()) {
    require(leaf_nodes.size() == tree.n_leaves(), "nodes must have one entry for each of ",
            tree.n_leaves(), " leaves, got ", leaf_nodes.size());
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    require(nodes.front() >= 0 && static_cast<std::size_t>(nodes.back()) < tree.n_nodes(),
            "nodes must be from 0 to ", tree.n_nodes() - 1);
    for (const std::int32_t node : leaf_nodes) {
      leaf_groups.push_back(
          static_cast<std::uint16_t>(std::ranges::lower_bound(nodes, node) - nodes.begin()));
    }
  }

  std::vector<std::int32_t> nodes;
  std::vector<std::uint16_t> leaf_groups;
};

/// `tree` gives the mean and variances of `rows`.
MixtureEstimator make_estimator(const Rows& rows, const PartitionTree& tree,
                                std::size_t cluster_count, unsigned threads) {
  const std::span variances = tree.variances(0);
  const double deviation = std::sqrt(std::accumulate(variances.begin(), variances.end(), 0.0) /
                                     static_cast<double>(variances.size()));
  return {rows, cluster_count, tree.mean(0), deviation, threads};
}

/// Leaves keep their own means and variances, along the axes of the node that each is merged to.
FittedMixture fit_merged(MixtureEstimator& estimator, const Rows& rows, const PartitionTree& tree,
                         const LeafGroups& groups, const Assignment& assignment,
                         const MixtureOptions& options) {
  estimator.estimate(assignment, {});
  const auto get_basis = [&](std::size_t t) {
    return round_basis(tree.axes(groups.nodes[t]), tree.variances(groups.nodes[t]));
  };
  const MixtureParameters parameters =
      make_parameters(estimator, groups.leaf_groups, groups.nodes.size(), get_basis, options);
  if (options.max_validation_rows == 0) return {parameters, std::nullopt};
  return {parameters, {{parameters, rows.sample(options.max_validation_rows, options.seed)}}};
}

FittedMixture fit_refined(MixtureEstimator& estimator, const Rows& rows, Assignment assignment,
                          const MixtureOptions& options) {
  std::vector<std::uint16_t> transforms(estimator.clusters().list.size());
  std::iota(transforms.begin(), transforms.end(), 0);
  const auto get_basis = [&](std::size_t c) {
    const PrincipalAxes pca = estimator.compute_principal_axes(c);
    return round_basis(pca.axes.view(), pca.variances);
  };
  const std::vector<std::size_t> validation_indices = sample_stratified(
      rows.size(), rows.size() < 32 ? 0 : std::min(rows.size() / 8, options.max_validation_rows),
      options.seed);
  estimator.estimate(assignment, validation_indices);
  for (int round = 0; round < kRefinements && transforms.size() > 1; ++round) {
    assignment = estimator.reassign(options.bits_per_dimension);
    estimator.estimate(assignment, validation_indices);
  }
  const auto make_own_parameters = [&] {
    return make_parameters(estimator, transforms, transforms.size(), get_basis, options);
  };
  if (options.max_validation_rows == 0) return {make_own_parameters(), std::nullopt};
  Validation validation{make_own_parameters(),
                        validation_indices.empty() ? rows : rows.gather(validation_indices)};
  estimator.estimate(assignment, {});
  return {make_own_parameters(), std::move(validation)};
}

}  // namespace

FittedMixture fit_from_tree(const Rows& rows, const PartitionTree& tree,
                            std::span<const std::int32_t> nodes, const MixtureOptions& options) {
  const LeafGroups groups(tree, nodes);
  std::vector<std::int32_t> leaves(rows.size());
  std::visit([&](const auto& matrix) { tree.route(matrix, leaves, options.threads); }, rows.view());
  Assignment assignment;
  for (const std::int32_t leaf : leaves) {
    assignment.best.push_back(options.refine ? groups.leaf_groups[leaf]
                                             : static_cast<std::uint16_t>(leaf));
  }

  const kernels::Compander compander = choose_compander(rows, options.goal);
  const bool is_companded = compander.bend != 0;
  const Rows companded = is_companded ? rows.compand(compander) : rows;
  MixtureEstimator estimator = make_estimator(
      companded,
      is_companded ? PartitionTree::fit(std::get<MatrixView<const float>>(companded.view()), 0,
                                        options.threads)
                   : tree,
      options.refine ? groups.nodes.size() : tree.n_leaves(), options.threads);
  FittedMixture fitted = options.refine
                             ? fit_refined(estimator, companded, std::move(assignment), options)
                             : fit_merged(estimator, companded, tree, groups, assignment, options);
  fitted.parameters.clusters.compander = compander;
  return fitted;
}

}  // namespace featpress::mixture
