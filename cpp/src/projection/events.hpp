#pragma once

#include <cstddef>
#include <span>

#include "projection/operator.hpp"

namespace featpress::projection {

/// Adds events to running totals, by the cheapest route. Empty `weights` are all 1. If a bin is out
/// of range, a weight is not finite or the call is interrupted, it throws and changes nothing.
template <class Bin>
void add_events(const Operators& operators, std::size_t n_features, std::span<const Bin> bins,
                std::span<const double> weights, double* totals);

}  // namespace featpress::projection
