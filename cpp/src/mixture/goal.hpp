// How a model for matching differs from one for the least error.
#pragma once

#include "featpress/descriptors.hpp"
#include "mixture/clusters.hpp"
#include "mixture/rows.hpp"

namespace featpress::mixture {

/// Nearly the square root if `rows` are histograms and `goal` is to match them, else the identity.
kernels::Compander choose_compander(const Rows& rows, Goal goal);

/// Computes each cluster's gains from its levels.
void set_gains(MixtureParameters& parameters, Goal goal);

}  // namespace featpress::mixture
