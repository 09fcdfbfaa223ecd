#include "featpress/instruction_set.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "support/checks.hpp"

namespace featpress {

std::vector<std::string_view> instruction_sets() {
#ifdef __x86_64__
  std::vector<std::string_view> names{"baseline", "avx2", "avx512"};  // In the order of Set.
  names.resize(static_cast<std::size_t>(kernels::get_fastest_set()) + 1);
  return names;
#else
  return {"neon"};
#endif
}

std::string_view instruction_set() {
  return instruction_sets()[static_cast<std::size_t>(kernels::active_set())];
}

void set_instruction_set(std::string_view name) {
  const auto sets = instruction_sets();
  const auto found = std::ranges::find(sets, name);
  if (found == sets.end()) {
    std::string names;
    for (const auto set : sets) names += concat(names.empty() ? "" : ", ", set);
    fail("instruction set must be one that this CPU runs (", names, "), got '", name, "'");
  }
  kernels::set_active_set(static_cast<kernels::Set>(found - sets.begin()));
}

}  // namespace featpress
