#include "features/lbp_coder.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/dispatch.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::detail {
namespace {

// Offsets are rounded to five decimals.
constexpr std::int64_t kUnit = 100'000;
// A band's pixels and codes stay in the L1 cache.
constexpr std::size_t kBandPixels = 4096;

// An offset as the pixel before it and the weights of that pixel and the next.
struct Split {
  explicit Split(double offset) {
    const std::int64_t units = std::llrint(offset * kUnit);
    far = (units % kUnit + kUnit) % kUnit;
    near = kUnit - far;
    pixel = (units - far) / kUnit;
  }

  std::int64_t pixel, near, far;
};

kernels::LbpTap make_tap(const Split& row, const Split& col) {
  // Scaling by a power of two is exact, and keeps the blends of huge floats finite.
  const auto scaled = [](std::int64_t weight) { return static_cast<double>(weight) * 0x1p-17; };
  kernels::LbpTap tap{
      row.pixel, col.pixel, scaled(row.near), scaled(row.far), scaled(col.near), scaled(col.far),
      {},        {}};
  for (int digit = 0; digit < 3; ++digit) {
    const auto digit_of = [digit](std::int64_t weight) {
      return static_cast<std::int32_t>(weight >> (digit * kernels::kLbpDigitBits) &
                                       ((1 << kernels::kLbpDigitBits) - 1));
    };
    tap.top_digits[digit] = digit_of(row.near * col.near) | digit_of(row.near * col.far) << 16;
    tap.bottom_digits[digit] = digit_of(row.far * col.near) | digit_of(row.far * col.far) << 16;
  }
  return tap;
}

template <class T>
T* at_least(Buffer<T>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer = Buffer<T>(size);
  return buffer.data();
}

}  // namespace

LbpCircle::LbpCircle(const LbpOptions& options)
    : margin(static_cast<std::size_t>(std::ceil(options.radius))),
      mapping(options.mapping),
      is_8_1(options.points == 8 && options.radius == 1) {
  for (std::size_t point = 0; point < options.points; ++point) {
    const double angle =
        2 * std::numbers::pi * static_cast<double>(point) / static_cast<double>(options.points);
    taps.push_back(make_tap(Split(-options.radius * std::sin(angle)),
                            Split(options.radius * std::cos(angle))));
  }
}

Size LbpCircle::coded_size(const Image& image) const {
  const Size size = size_of(image);
  return {size.rows - 2 * margin, size.cols - 2 * margin};
}

LbpCoder::LbpCoder(const LbpCircle& circle)
    : circle_(circle), kernels_(kernels::active<kernels::LbpKernels>()) {}

void LbpCoder::for_each_band(const Image& image, std::size_t index, const BandVisitor& visit) {
  const std::size_t halo = 2 * circle_.margin;
  const std::size_t coded_rows = circle_.coded_size(image).rows;
  // The rows above and below a band are converted again for the next, so a band has no fewer.
  const std::size_t band_rows = std::max(kBandPixels / size_of(image).cols, halo);
  for (std::size_t first = 0; first < coded_rows; first += band_rows) {
    if (first % (64 * band_rows) == 63 * band_rows) poll_interrupt();
    const Image band = std::visit(
        [&]<class Pixel>(const MatrixView<const Pixel>& pixels) {
          const auto rows = pixels.slice(first, std::min(first + band_rows, coded_rows) + halo);
          if constexpr (std::is_floating_point_v<Pixel>) {
            require_finite(concat("image ", index).c_str(), rows, first);
          }
          return Image(rows);
        },
        image);
    visit(first, code_band(band));
  }
}

void LbpCoder::write_codes(const Image& image, std::size_t index, MatrixView<std::uint32_t> out) {
  for_each_band(image, index, [&](std::size_t first_row, MatrixView<const std::uint32_t> codes) {
    for (std::size_t row = 0; row < codes.rows; ++row)
      std::copy_n(codes.row(row), codes.cols, out.row(first_row + row));
  });
}

template <class Pixel, class Working>
void LbpCoder::find_patterns(MatrixView<const Pixel> band,
                             void (*convert)(const Pixel*, std::size_t, Working*),
                             void (*compare)(const Working*, const kernels::LbpRun&),
                             Buffer<Working>& working, const kernels::LbpRun& run) const {
  const std::size_t size = band.rows * band.cols;
  Working* pixels = at_least(working, size + kernels::kLbpOverrun);
  if (band.stride == band.cols) {
    convert(band.data, size, pixels);
  } else {
    for (std::size_t row = 0; row < band.rows; ++row)
      convert(band.row(row), band.cols, pixels + row * band.cols);
  }
  std::fill_n(pixels + size, kernels::kLbpOverrun, Working{});
  compare(pixels + circle_.margin * (band.cols + 1), run);
}

MatrixView<const std::uint32_t> LbpCoder::code_band(const Image& band) {
  const std::size_t pitch = size_of(band).cols;
  const Size coded = circle_.coded_size(band);
  const std::size_t count = (coded.rows - 1) * pitch + coded.cols;
  const kernels::LbpRun run{circle_.taps.data(), circle_.taps.size(),
                            static_cast<std::ptrdiff_t>(pitch), count,
                            at_least(codes_, count + kernels::kLbpOverrun)};
  const kernels::LbpKernels& k = kernels_;
  if (const auto* bytes = std::get_if<MatrixView<const std::uint8_t>>(&band)) {
    if (circle_.is_8_1) {
      find_patterns(*bytes, k.to_shorts, k.patterns_8_1, shorts_, run);
    } else {
      find_patterns(*bytes, k.to_pairs, k.patterns_of_pairs, pairs_, run);
    }
  } else if (const auto* words = std::get_if<MatrixView<const std::uint16_t>>(&band)) {
    find_patterns(*words, k.uint16_to_doubles, k.patterns_of_doubles, doubles_, run);
  } else if (const auto* floats = std::get_if<MatrixView<const float>>(&band)) {
    find_patterns(*floats, k.float_to_doubles, k.patterns_of_doubles, doubles_, run);
  } else {
    find_patterns(std::get<MatrixView<const double>>(band), k.double_to_doubles,
                  k.patterns_of_doubles, doubles_, run);
  }
  if (circle_.mapping == LbpMapping::ror) k.map_ror(run);
  if (circle_.mapping == LbpMapping::uniform) k.map_uniform(run);
  if (circle_.mapping == LbpMapping::nri_uniform) k.map_nri_uniform(run);
  return {run.patterns, coded.rows, coded.cols, pitch};
}

}  // namespace featpress::detail
