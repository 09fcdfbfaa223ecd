#include "kernels/product.hpp"

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

// A block of B, kDepthBlock rows of kBlockPanels panels, is 256 kB and stays in the L2 cache while
// the rows of A pass over it.
constexpr std::size_t kBlockPanels = 16;

// A tile's sums fill three quarters of the registers; the rest hold a row of B and a value of A.
constexpr std::size_t kPanelVectors = kPanelWidth<float> / kLanes<float>;
constexpr std::size_t kTilePanels = kPanelVectors == 1 ? 4 : 1;
constexpr std::size_t kTileRows = kRegisters * 3 / 4 / (kTilePanels * kPanelVectors);

/// Part of a product: some rows, over one block of the depth.
template <class T>
struct Strip {
  const T* a;
  std::size_t a_stride;
  const T* b;
  T* c;
  std::size_t depth;
  bool accumulate;
};

template <std::size_t Rows, std::size_t Panels, class T>
void multiply_tile(const Product<T>& product, const Strip<T>& strip, std::size_t panel) {
  constexpr std::size_t kVectors = Panels * kPanelVectors;
  const std::size_t panel_size = product.b_rows * kPanelWidth<T>;
  const T* b = strip.b + panel * panel_size;

  Batch<T> sums[Rows][kVectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = T{0};
  }
  for (std::size_t k = 0; k < strip.depth; ++k, b += kPanelWidth<T>) {
    Batch<T> weights[kVectors];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      weights[v] = load(b + v / kPanelVectors * panel_size + v % kPanelVectors * kLanes<T>);
    }
#pragma GCC unroll 8
    for (std::size_t r = 0; r < Rows; ++r) {
      const Batch<T> value(strip.a[r * strip.a_stride + k]);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[r][v] = xsimd::fma(value, weights[v], sums[r][v]);
      }
    }
  }

  const std::size_t first = panel * kPanelWidth<T>;
  const std::size_t width = product.cols - first;
  const bool whole = width >= kVectors * kLanes<T>;
  const bool accumulate = strip.accumulate;
  const Batch<T> scale(product.scale);
  T partial[Rows][kVectors * kLanes<T>];
#pragma GCC unroll 8
  for (std::size_t r = 0; r < Rows; ++r) {
    T* c = whole ? strip.c + r * product.c_stride + first : partial[r];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v, c += kLanes<T>) {
      store(c, whole && accumulate ? load(c) + sums[r][v] * scale : sums[r][v] * scale);
    }
  }
  if (whole) return;
#pragma GCC unroll 1
  for (std::size_t r = 0; r < Rows; ++r) {
    T* c = strip.c + r * product.c_stride + first;
    for (std::size_t j = 0; j < width; ++j)
      c[j] = accumulate ? c[j] + partial[r][j] : partial[r][j];
  }
}

template <std::size_t Rows, std::size_t Panels, class T>
void multiply_panels(const Product<T>& product, const Strip<T>& strip, std::size_t panel,
                     std::size_t end) {
  // Five panels run as 3 + 2, since a lone one has too few sums to hide the FMA latency.
  for (; end - panel >= Panels && (Panels < 4 || end - panel != 5); panel += Panels) {
    multiply_tile<Rows, Panels>(product, strip, panel);
  }
  if constexpr (Panels > 1) multiply_panels<Rows, Panels - 1>(product, strip, panel, end);
}

/// Rows from `row` on, times the block of B at depth `k` and `panel`.
template <std::size_t Rows, class T>
void multiply_rows(const Product<T>& product, std::size_t row, std::size_t k, std::size_t panel,
                   std::size_t end_panel) {
  const std::size_t depth = smaller(kDepthBlock, product.depth - k);
  T gathered[Rows * kDepthBlock];
  for (; product.rows - row >= Rows; row += Rows) {
    Strip<T> strip{product.a + row * product.a_row_stride + k * product.a_depth_stride,
                   product.a_row_stride,
                   product.b + k * kPanelWidth<T>,
                   product.c + row * product.c_stride,
                   depth,
                   product.accumulate || k > 0};
    if (product.a_depth_stride != 1) {
      for (std::size_t i = 0; i < depth; ++i) {
        for (std::size_t r = 0; r < Rows; ++r) {
          gathered[r * kDepthBlock + i] = strip.a[r * strip.a_stride + i * product.a_depth_stride];
        }
      }
      strip.a = gathered;
      strip.a_stride = kDepthBlock;
    }
    // A single row has registers to spare, and needs more independent sums.
    constexpr std::size_t kPanels = Rows == 1 && kPanelVectors == 2 ? 3 : kTilePanels;
    multiply_panels<Rows, kPanels>(product, strip, panel, end_panel);
  }
  if constexpr (Rows > 1) multiply_rows<Rows / 2>(product, row, k, panel, end_panel);
}

// Each element of C sums its terms in the same order whatever tile it falls in, so a row's result
// does not depend on the rows around it.
template <class T>
void multiply(const Product<T>& product) {
  const std::size_t panels = (product.cols + kPanelWidth<T> - 1) / kPanelWidth<T>;
  for (std::size_t panel = 0; panel < panels; panel += kBlockPanels) {
    std::size_t k = 0;
    do {
      multiply_rows<kTileRows>(product, 0, k, panel, smaller(panels, panel + kBlockPanels));
    } while ((k += kDepthBlock) < product.depth);
  }
}

}  // namespace

const ProductKernels ProductKernels::FEATPRESS_KERNEL_SET{multiply<float>, multiply<double>};

}  // namespace featpress::kernels
