// Fits a mixture, and calibrates the coder's tables on its validation rows.
#include "codec/entropy/codec_fit.hpp"

#include <utility>

#include "codec/entropy/calibration.hpp"
#include "codec/entropy/model.hpp"
#include "codec/entropy/segment.hpp"
#include "mixture/fit.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace codec {
namespace {

static_assert(DescriptorCodec::kMaxClusters == mixture::kMaxClusters);

mixture::MixtureOptions make_mixture_options(const Rows& rows, const FitOptions& fit_options,
                                             unsigned threads) {
  mixture::MixtureOptions options{fit_options};
  options.max_validation_rows = get_max_segment_rows(std::max<std::size_t>(rows.n_features(), 1));
  options.threads = threads;
  return options;
}

std::vector<std::uint8_t> calibrate_and_write(mixture::FittedMixture fitted, Goal goal,
                                              unsigned threads) {
  auto& [parameters, rows] = fitted.validation.value();
  return write_model(fitted.parameters,
                     calibrate(EntropyModel(std::move(parameters)), rows, goal, threads));
}

}  // namespace

std::vector<std::uint8_t> fit_model(const Rows& rows, const FitOptions& options, unsigned threads) {
  return calibrate_and_write(
      mixture::fit_mixture(rows, make_mixture_options(rows, options, threads)), options.goal,
      threads);
}

}  // namespace codec

FitPlan DescriptorCodec::plan(std::size_t n_rows, std::size_t n_features) {
  return mixture::plan_fit(n_rows, n_features);
}

DescriptorCodec DescriptorCodec::fit(const Descriptors& rows, const FitOptions& options,
                                     unsigned threads) {
  return from_bytes(codec::fit_model(codec::Rows(rows), options, threads));
}

DescriptorCodec DescriptorCodec::fit(const Descriptors& rows, const PartitionTree& tree,
                                     std::span<const std::int32_t> nodes, const FitOptions& options,
                                     unsigned threads) {
  require(tree.n_leaves() <= kMaxClusters, "a codec's tree has at most ", kMaxClusters,
          " leaves, got ", tree.n_leaves());
  const codec::Rows all_rows(rows);
  all_rows.require_finite();
  return from_bytes(codec::calibrate_and_write(
      mixture::fit_from_tree(mixture::select_training_rows(all_rows, options.allow_outliers), tree,
                             nodes, codec::make_mixture_options(all_rows, options, threads)),
      options.goal, threads));
}

}  // namespace featpress
