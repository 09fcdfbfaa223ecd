#pragma once

#include <cstdint>

namespace featpress {

/// A counter-based generator: each draw is a pure function of (seed, stream, counter), the same on
/// every machine and in any order. Seeded matrices depend on it, so it never changes.
class Random {
 public:
  static constexpr std::uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;

  /// The SplitMix64 finaliser, a bijection of 64-bit words.
  [[gnu::always_inline]] static constexpr std::uint64_t mix(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  constexpr explicit Random(std::uint64_t seed, std::uint64_t stream = 0)
      : key_(mix(mix(seed + kGoldenGamma) + stream)) {}

  /// Always inlined, like mix(), so that kernels can call it without emitting a shared symbol.
  [[gnu::always_inline]] constexpr std::uint64_t bits(std::uint64_t counter) const {
    return mix(key_ + (counter + 1) * kGoldenGamma);
  }

  /// Uniform on [0, bound), with a bias below bound / 2⁶⁴.
  constexpr std::uint64_t below(std::uint64_t counter, std::uint64_t bound) const {
    return static_cast<std::uint64_t>((static_cast<__uint128_t>(bits(counter)) * bound) >> 64);
  }

  /// Uniform on (0, 1).
  constexpr double uniform(std::uint64_t counter) const {
    return (static_cast<double>(bits(counter) >> 12) + 0.5) * 0x1p-52;
  }

 private:
  std::uint64_t key_;
};

}  // namespace featpress
