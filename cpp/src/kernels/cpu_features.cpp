#include "kernels/cpu_features.hpp"

#include <algorithm>
#include <atomic>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace featpress::kernels {
namespace {

std::atomic<Set>& get_active_set_storage() {
  static std::atomic<Set> set = get_fastest_set();
  return set;
}

}  // namespace

std::vector<CpuFeature> detect_cpu_features() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Before version 19, Clang's __builtin_cpu_supports does not know F16C.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
#define FEATPRESS_FEATURE(name, set) {name, Set::set, __builtin_cpu_supports(name) != 0}
  return {
      FEATPRESS_FEATURE("sse3", avx2),  // -mavx2 implies the first five.
      FEATPRESS_FEATURE("ssse3", avx2),      FEATPRESS_FEATURE("sse4.1", avx2),
      FEATPRESS_FEATURE("sse4.2", avx2),     FEATPRESS_FEATURE("avx", avx2),
      FEATPRESS_FEATURE("avx2", avx2),       FEATPRESS_FEATURE("fma", avx2),
      FEATPRESS_FEATURE("bmi", avx2),        FEATPRESS_FEATURE("bmi2", avx2),
      FEATPRESS_FEATURE("popcnt", avx2),     {"f16c", Set::avx2, (ecx & bit_F16C) != 0},
      FEATPRESS_FEATURE("avx512f", avx512),  FEATPRESS_FEATURE("avx512cd", avx512),
      FEATPRESS_FEATURE("avx512dq", avx512), FEATPRESS_FEATURE("avx512bw", avx512),
      FEATPRESS_FEATURE("avx512vl", avx512), FEATPRESS_FEATURE("avx512vnni", avx512),
  };
#undef FEATPRESS_FEATURE
#else
  return {};
#endif
}

Set select_fastest_set(std::span<const CpuFeature> features) {
  Set fastest = features.empty() ? Set::baseline : Set::avx512;
  for (const CpuFeature& feature : features) {
    const auto slower_set = static_cast<Set>(static_cast<int>(feature.first_set) - 1);
    if (!feature.is_supported) fastest = std::min(fastest, slower_set);
  }
  return fastest;
}

Set get_fastest_set() { return select_fastest_set(detect_cpu_features()); }

Set active_set() { return get_active_set_storage().load(std::memory_order_relaxed); }

void set_active_set(Set set) { get_active_set_storage() = set; }

}  // namespace featpress::kernels
