#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "featpress/neighbors.hpp"

namespace featpress::detail {

/// Returns (k, dimension) centers, as VisualWords::fit describes. The rows must be finite.
std::vector<float> kmeans(const Vectors& rows, std::size_t k, std::uint64_t seed,
                          std::size_t iterations, unsigned threads);

}  // namespace featpress::detail
