#include "common.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::bindings {

void bind_support(py::module_& module) {
  module.def("count_usable_cores", count_usable_cores);
  module.def(
      "sample_stratified",
      [](std::size_t row_count, std::size_t sample_count, std::uint64_t seed) {
        const auto row_indices = sample_stratified(row_count, sample_count, seed);
        auto result = empty<std::int64_t>(row_indices.size());
        std::ranges::copy(row_indices, result.mutable_data());
        return result;
      },
      "row_count"_a, "sample_count"_a, "seed"_a);
}

}  // namespace featpress::bindings
