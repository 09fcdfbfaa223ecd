// The x86-64 extensions that each kernel set is compiled for. Unlike the other files in this
// directory, cpu_features.cpp is compiled once, for the baseline CPU.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

struct CpuFeature {
  std::string_view name;  ///< The compiler flag, without "-m".
  Set first_set;          ///< This set and all faster ones require the feature.
  bool is_supported;      ///< By both the CPU and the operating system.
};

/// Every feature that a flag in cmake/kernels.cmake enables. Empty on other architectures.
std::vector<CpuFeature> detect_cpu_features();

/// The fastest set for which all required `features` are supported.
Set select_fastest_set(std::span<const CpuFeature> features);

}  // namespace featpress::kernels
