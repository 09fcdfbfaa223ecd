#include "support/sampling.hpp"

#include "base/random.hpp"

namespace featpress {

std::vector<std::size_t> sample_stratified(std::size_t row_count, std::size_t sample_count,
                                           std::uint64_t seed) {
  std::vector<std::size_t> row_indices(std::min(sample_count, row_count));
  const Random random(seed);
  std::size_t begin = 0;
  for (std::size_t i = 0; i < row_indices.size(); ++i) {
    const auto end = static_cast<std::size_t>(__uint128_t{i + 1} * row_count / row_indices.size());
    row_indices[i] = begin + random.below(i, end - begin);
    begin = end;
  }
  return row_indices;
}

}  // namespace featpress
