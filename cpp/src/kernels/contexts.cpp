#include "kernels/contexts.hpp"

#include "kernels/intrinsics_codec.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;

constexpr std::size_t kStep = Ints::size;

void find_contexts(const std::uint8_t* levels, const LaneSettings& settings,
                   const LaneGroup& group) {
  for (std::size_t lane = 0; lane < group.lanes; lane += kStep) {
    std::int32_t first_words[kStep];
    store(first_words, load(settings.first + lane) >> 2);
    const Ints offset = load(settings.offset + lane);
    const Ints floor = load(settings.floor + lane),
               coded_length = load(settings.coded_length + lane);
    for (std::size_t k = 0; k < group.depth; k += 4) {
      Ints four = look_up(reinterpret_cast<const std::int32_t*>(levels + k), first_words);
#pragma GCC unroll 4
      for (std::size_t i = k; i < k + 4; ++i, four >>= 8) {
        const Ints level = xsimd::min(xsimd::max((four & 255) + offset, floor), Ints(kTopLevel));
        // 43 / 256 divides by six over this range.
        const Ints bypass_bits =
            xsimd::max(level - (kTableLevels - kLevelsPerOctave), Ints(0)) * 43 >> 8;
        const Ints context = level + bypass_bits * (256 - kLevelsPerOctave);
        store(group.contexts + i * kMaxLanes + lane,
              xsimd::select(Ints(static_cast<int>(i)) < coded_length, context, Ints(-0x10000)));
      }
    }
  }
}

}  // namespace

const ContextKernels ContextKernels::FEATPRESS_KERNEL_SET{kernels::find_contexts};

}  // namespace featpress::kernels
