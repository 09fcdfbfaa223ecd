#pragma once

#include <string_view>
#include <vector>

namespace featpress {

/// The kernel sets that this CPU can run, slowest first: "baseline", "avx2" and "avx512" on
/// x86-64, "neon" on 64-bit Arm.
std::vector<std::string_view> instruction_sets();

/// The set in use: the fastest, unless another was forced.
std::string_view instruction_set();

/// Forces one of instruction_sets() on the whole process. Call it while no other call is running.
void set_instruction_set(std::string_view name);

}  // namespace featpress
