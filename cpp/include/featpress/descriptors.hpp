// The input and the options of a fit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "featpress/matrix_view.hpp"
#include "featpress/partition_tree.hpp"

namespace featpress {

/// Descriptors as rows.
using Descriptors = std::variant<MatrixView<const std::uint8_t>, MatrixView<const float>>;

/// What a model allocates its bits for.
enum class Goal : std::uint8_t {
  error,            ///< The least squared error.
  matches,          ///< The most correct matches by a ratio test, for some more error.
  precise_matches,  ///< Nearly as many, and fewer false matches.
};

struct FitOptions {
  /// Returns, for each leaf of `tree`, the node whose transform it uses.
  using Merge =
      std::function<std::vector<std::int32_t>(const PartitionTree& tree, std::size_t n_transforms)>;

  std::uint64_t seed = 0;  ///< Selects the training sample and the validation rows.
  bool refine = true;      ///< False keeps the merged transforms as they are.
  Goal goal = Goal::error;
  /// Fit an id column, or sentinel cells in most rows, instead of throwing OutlierError.
  bool allow_outliers = false;
  /// How many rows the model will code; by default 16 per training row. A model with one transform,
  /// of wide or few rows, keeps only the axes that save more than their own size over this many.
  std::optional<std::size_t> expected_row_count = {};
  std::optional<std::size_t> n_transforms = {};  ///< By default DescriptorCodec::plan()'s.
  std::optional<std::size_t> height =
      {};  ///< Of the tree; by default the least with n_transforms leaves.
  /// Called if the tree has more than n_transforms leaves. Without it, each leaf has a transform.
  Merge merge = {};
};

/// The defaults for fitting on data of some shape.
struct FitPlan {
  std::size_t n_rows;  ///< A sample this large is enough.
  std::size_t n_transforms;
};

}  // namespace featpress
