#include <sstream>

#include "kernels/cpu_features.hpp"
#include "testing.hpp"

namespace featpress::kernels {
namespace {

#ifdef FEATPRESS_AVX2_FLAGS
/// Simulates a CPU that has every feature except the one that the compiler flag `flag` enables.
Set select_set_without(const std::string& flag) {
  std::vector<CpuFeature> features = detect_cpu_features();
  for (CpuFeature& feature : features)
    feature.is_supported = "-m" + std::string(feature.name) != flag;
  return select_fastest_set(features);
}

void check_fallback(const char* flags, Set expected) {
  std::istringstream stream(flags);
  for (std::string flag; stream >> flag;) {
    CAPTURE(flag);
    CHECK(select_set_without(flag) == expected);
  }
}

TEST_CASE("a CPU that masks the feature of any compiler flag gets a slower set") {
  CHECK(select_set_without("") == Set::avx512);
  check_fallback(FEATPRESS_AVX2_FLAGS, Set::baseline);
  check_fallback(FEATPRESS_AVX512_FLAGS, Set::avx2);
}
#endif

TEST_CASE("set_instruction_set selects the kernel table") {
  int index = 0;
  testing::for_each_instruction_set([&] { CHECK(active_set() == static_cast<Set>(index++)); });
  CHECK(active_set() == get_fastest_set());
}

}  // namespace
}  // namespace featpress::kernels
