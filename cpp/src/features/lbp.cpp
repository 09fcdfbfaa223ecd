#include "featpress/lbp.hpp"

#include <algorithm>
#include <string>

#include "features/lbp_counter.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

constexpr std::size_t kMaxPoints = 24;
constexpr double kMaxRadius = 1e6;
constexpr std::size_t kMaxCells = std::size_t{1} << 24;
// Counters are 32 bits wide.
constexpr std::size_t kMaxPixels = (std::size_t{1} << 32) - 1;

std::size_t count_bins(std::size_t points, LbpMapping mapping) {
  require(points >= 1 && points <= kMaxPoints, "points must be from 1 to ", kMaxPoints, ", got ",
          points);
  if (mapping == LbpMapping::uniform) return points + 2;
  if (mapping == LbpMapping::nri_uniform) return points * (points - 1) + 3;
  return std::size_t{1} << points;
}

// `name` is the parts of the error's subject.
template <class... Name>
void require_size(detail::Size size, detail::Size least, const Name&... name) {
  require(size.rows >= least.rows && size.cols >= least.cols, name..., " has ", size.rows,
          " rows and ", size.cols, " columns, but this LBP needs at least ", least.rows, " and ",
          least.cols);
  require(size.rows <= kMaxPixels / size.cols, name..., " has 2^32 pixels or more");
}

detail::Size least_size(const LBP& lbp) {
  return {2 * lbp.margin() + lbp.options().grid_rows, 2 * lbp.margin() + lbp.options().grid_cols};
}

template <class Value, class Out>
void scatter(std::span<const std::int64_t> bins, std::span<const Value> values,
             std::span<Out> out) {
  std::fill(out.begin(), out.end(), Out{});
  for (std::size_t i = 0; i < bins.size(); ++i) out[static_cast<std::size_t>(bins[i])] = values[i];
}

}  // namespace

LBP::LBP(const LbpOptions& options)
    : options_(options), n_bins_(count_bins(options.points, options.mapping)) {
  require(options.radius > 0 && options.radius <= kMaxRadius, "radius must be above 0 and at most ",
          kMaxRadius, ", got ", options.radius);
  require(options.grid_rows >= 1 && options.grid_cols >= 1 &&
              options.grid_rows <= kMaxCells / options.grid_cols,
          "grid must have from 1 to ", kMaxCells, " cells, got (", options.grid_rows, ", ",
          options.grid_cols, ")");
  circle_ = std::make_shared<const detail::LbpCircle>(options);
}

std::size_t LBP::margin() const { return circle_->margin; }

void LBP::check_size(std::size_t rows, std::size_t cols) const {
  require_size({rows, cols}, least_size(*this), "the image");
}

void LBP::codes(const Image& image, MatrixView<std::uint32_t> out) const {
  require_size(detail::size_of(image), {2 * margin() + 1, 2 * margin() + 1}, "the image");
  const detail::Size coded = circle_->coded_size(image);
  require_shape("out", out, coded.rows, coded.cols);
  detail::LbpCoder(*circle_).write_codes(image, 0, out);
}

// Calls visit(index, counter) with each image's counts.
template <class Visit>
void LBP::count_each(std::span<const Image> images, unsigned threads, const Visit& visit) const {
  std::size_t pixels = 1;
  for (std::size_t index = 0; index < images.size(); ++index) {
    const detail::Size size = detail::size_of(images[index]);
    require_size(size, least_size(*this), "image ", index);
    pixels += size.area();
  }
  // Half a million pixels take 200 µs or more.
  const std::size_t grain = (std::size_t{1} << 19) * images.size() / pixels + 1;
  parallel_for(images.size(), grain, threads, [&](std::size_t begin, std::size_t end) {
    detail::LbpCounter counter(*this, *circle_);
    for (std::size_t index = begin; index < end; ++index) {
      counter.count(images[index], index);
      visit(index, counter);
      if (!counter.is_dense()) poll_interrupt();
    }
  });
}

void LBP::histogram(std::span<const Image> images, MatrixView<float> out, unsigned threads) const {
  require_shape("out", out, images.size(), n_features());
  count_each(images, threads, [&](std::size_t index, detail::LbpCounter& counter) {
    if (counter.is_dense()) return counter.weigh(out.row(index));
    scatter(counter.bins(), counter.weighed(), std::span(out.row(index), out.cols));
  });
}

void LBP::histogram(std::span<const Image> images, MatrixView<std::int64_t> out,
                    unsigned threads) const {
  require_shape("out", out, images.size(), n_features());
  count_each(images, threads, [&](std::size_t index, detail::LbpCounter& counter) {
    if (counter.is_dense()) {
      std::copy_n(counter.counts().data(), out.cols, out.row(index));
    } else {
      scatter(counter.bins(), counter.counts(), std::span(out.row(index), out.cols));
    }
  });
}

void LBP::project(std::span<const Image> images, const OrthoProjection& projection,
                  MatrixView<float> out, unsigned threads) const {
  const std::size_t n = n_features();
  require(projection.n_features() == n, "the projection takes ", projection.n_features(),
          " features, but this LBP makes ", n);
  require_shape("out", out, images.size(), projection.n_components());
  count_each(images, threads, [&](std::size_t index, detail::LbpCounter& counter) {
    const MatrixView<float> row = out.slice(index, index + 1);
    if (!counter.is_dense()) {
      const std::int64_t bounds[] = {0, static_cast<std::int64_t>(counter.bins().size())};
      projection.transform(
          SparseView<float, std::int64_t>{counter.weighed(), counter.bins(), bounds}, row);
    } else if (options_.normalize || options_.sqrt) {
      projection.transform(MatrixView<const float>{counter.weighed().data(), 1, n}, row);
    } else {
      projection.transform(MatrixView<const std::uint32_t>{counter.counts().data(), 1, n}, row);
    }
  });
}

}  // namespace featpress
