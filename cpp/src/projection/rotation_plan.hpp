#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/rotation.hpp"

namespace featpress::projection {

/// The tables of a random rotation of any length from 64 up, and of the sample taken from it.
///
/// Each pass shuffles the pieces and mixes them in steps of 16, so a value's energy reaches 16
/// times more of them. Every step is orthogonal whichever pieces it takes: nothing is padded.
class RotationPlan {
 public:
  static constexpr std::size_t kMinLength = 64;

  RotationPlan(std::size_t length, std::size_t n_components, std::uint64_t seed);

  kernels::Rotation view() const {
    return {length_,        n_components_, radix_,         starts_.size() / radix_,
            starts_.data(), signs_.data(), sampled_.data()};
  }

  /// Pieces mixed for each row.
  std::size_t size() const { return starts_.size(); }

 private:
  std::size_t length_, n_components_, radix_;
  std::vector<std::uint32_t> starts_, sampled_;
  std::vector<std::uint16_t> signs_;
};

}  // namespace featpress::projection
