#include "projection/rotation_plan.hpp"

#include <algorithm>
#include <utility>

#include "base/random.hpp"
#include "projection/operator.hpp"
#include "support/memory.hpp"
#include "support/threads.hpp"

namespace featpress::projection {
namespace {

using kernels::kPiece;

/// Enough passes that 64 paths join any two pieces on average, which evens out their energy.
std::size_t count_passes(std::size_t pieces, std::size_t radix) {
  std::size_t passes = 0;
  for (std::size_t paths = 1; paths < 64 * pieces; paths *= radix) ++passes;
  return passes;
}

/// The starts of the whole pieces, in the random order of pass number `pass`.
std::vector<std::uint32_t> shuffled_starts(std::size_t pieces, std::size_t pass,
                                           std::uint64_t seed) {
  const Random random(seed, kShuffles);
  std::vector<std::uint32_t> starts(pieces);
  for (std::size_t i = 0; i < pieces; ++i) {
    starts[i] = static_cast<std::uint32_t>(i * kPiece);
    std::swap(starts[i], starts[random.below(pass * pieces + i, i + 1)]);
  }
  return starts;
}

}  // namespace

RotationPlan::RotationPlan(std::size_t length, std::size_t n_components, std::uint64_t seed)
    : length_(length), n_components_(n_components), radix_(length < 16 * kPiece ? 4 : 16) {
  const std::size_t pieces = length / kPiece, passes = count_passes(pieces, radix_);
  const std::size_t pass_size = round_up(ceil_div(length, kPiece), radix_);
  require_memory(6.0 * static_cast<double>((passes + 1) * pass_size), "this projection");
  starts_.reserve(passes * pass_size);

  for (std::size_t pass = 0; pass < passes; ++pass) {
    poll_interrupt();
    auto order = shuffled_starts(pieces, pass, seed);
    if (length % kPiece) {
      // One more piece covers the ragged end. It overlaps the last whole one, so they take
      // different steps: that one goes first, and this one last.
      std::iter_swap(order.begin(), std::max_element(order.begin(), order.end()));
      order.push_back(static_cast<std::uint32_t>(length - kPiece));
    }
    starts_.insert(starts_.end(), order.begin(), order.end());
    // Pieces of the first step fill up the last.
    starts_.insert(starts_.end(), order.begin() + 1,
                   order.begin() + 1 + (pass_size - order.size()));
  }

  const Random random(seed, kStepSigns);
  signs_.resize(starts_.size());
  for (std::size_t i = 0; i < signs_.size(); ++i) {
    signs_[i] = static_cast<std::uint16_t>(random.bits(i));
  }

  sampled_ = shuffled_starts(pieces, passes, seed);
  sampled_.push_back(static_cast<std::uint32_t>(pieces * kPiece));
  sampled_.resize(ceil_div(n_components, kPiece));
}

}  // namespace featpress::projection
