// Limits that Linux control groups (v1 and v2) set on this process. Every ancestor of its cgroup
// applies too. `root` is prepended to /proc and to the mount points, so that tests can simulate
// them. Without a limit, or on another system, the result is infinity.
#pragma once

#include <string>
#include <string_view>

namespace featpress {

/// The CPU quota, in cores.
double read_cgroup_cpu_quota(const std::string& root = "");

/// The bytes that can still be allocated. The page cache counts as available.
double read_cgroup_available_bytes(const std::string& root = "");

/// The number after the word `label` in a file, or the first word if `label` is empty. Returns
/// `fallback` if the file or the label is missing, or the word is not a number.
double read_number(const std::string& path, std::string_view label, double fallback);

}  // namespace featpress
