#include "codec/fixed/tables.hpp"

namespace featpress::fixed {

std::span<const float> get_cell_edges(int head_bits) {
  // Quantiles of a Gaussian 1.35 to 1.5 times as wide as the values, rounded to 1/64.
  static constexpr std::array<std::array<int, 8>, kMaxHeadBits + 1> kPositiveEdges = {
      {{}, {}, {0, 58}, {0, 30, 63, 107}, {0, 15, 31, 47, 65, 85, 110, 147}}};
  constexpr float kOutermostEdge = 4.25f;
  static constexpr auto kEdges = [] {
    std::array<std::array<float, (1 << kMaxHeadBits) + 1>, kMaxHeadBits + 1> edges{};
    for (std::size_t bits = 0; bits <= kMaxHeadBits; ++bits) {
      const std::size_t count = std::size_t{1} << bits, middle = count / 2;
      for (std::size_t i = 0; i < middle; ++i) {
        edges[bits][middle - i] = static_cast<float>(-kPositiveEdges[bits][i]) / 64;
        edges[bits][middle + i] = static_cast<float>(kPositiveEdges[bits][i]) / 64;
      }
      edges[bits][0] = -kOutermostEdge;
      edges[bits][count] = kOutermostEdge;
    }
    return edges;
  }();
  return std::span(kEdges[head_bits]).first((std::size_t{1} << head_bits) + 1);
}

}  // namespace featpress::fixed
