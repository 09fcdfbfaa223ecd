// Prints cpp/src/codec/fixed/table_sources.cpp: Lloyd iterations on unit Gaussian samples, with the
// library's Viterbi search. The stored tables are frozen; this shows where they came from.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <numeric>
#include <string>
#include <vector>

#include "base/random.hpp"
#include "codec/fixed/tables.hpp"

namespace {

using namespace featpress;
using namespace featpress::fixed;

constexpr std::size_t kPathLength = 512, kSampleCount = 1 << 22;
constexpr std::array kKindNames = {"whole", "half", "inner", "outer"};

std::vector<float> draw_samples() {
  const Random random(0);
  std::vector<float> samples(kSampleCount);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    samples[i] = static_cast<float>(std::sqrt(-2 * std::log(random.uniform(2 * i))) *
                                    std::cos(2 * std::numbers::pi * random.uniform(2 * i + 1)));
  }
  return samples;
}

/// The tables of every head size for one window and tail size, which share their shapes.
class Trainer {
 public:
  Trainer(int window_bits, int tail_bits, std::vector<int> heads, std::span<const float> samples)
      : window_bits_(window_bits),
        tail_bits_(tail_bits),
        heads_(std::move(heads)),
        samples_(samples),
        window_count_(std::size_t{1} << window_bits) {
    for (const int head_bits : heads_) initialize(head_bits);
  }

  void train(int iteration_count) {
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      // Small batches are noisy, which moves the tables out of poor local minima; they then grow.
      const double progress = static_cast<double>(iteration) / iteration_count;
      const auto path_count = static_cast<std::size_t>(static_cast<double>(window_count_) / 48 *
                                                       std::exp2(7 * std::pow(progress, 4)));
      update(path_count, progress < 0.9 ? 1.7 : 0.6);
    }
  }

  void print(std::string& tables, std::string& shapes) {
    for (auto& shape : shapes_) {
      for (double& value : shape) value = std::round(value * 128) / 128;
    }
    for (const int head_bits : heads_) {
      Sums sums(window_count_);
      const double error = accumulate(head_bits, kSampleCount / kPathLength / 2, sums);
      tables += std::string("{") + std::to_string(window_bits_) + ", " + std::to_string(head_bits) +
                ", " + std::to_string(tail_bits_) + ", " + format_number("%.4g", error);
      for (const auto member : {&Cell::center, &Cell::width}) {
        tables += ", {";
        for (const Cell& cell : cells_[head_bits])
          tables += format_number("%.0f,", cell.*member * 4096);
        tables.back() = '}';
      }
      tables += "},\n";
    }
    for (std::size_t kind = 0; kind < shapes_.size() && tail_bits_ > 0; ++kind) {
      if (shapes_[kind].empty()) continue;
      shapes += std::string("{") + std::to_string(window_bits_) + ", " +
                std::to_string(tail_bits_) + ", ShapeKind::" + kKindNames[kind] + ", \"";
      for (const double value : shapes_[kind])
        shapes += format_number("%02x", static_cast<unsigned>(value * 128 + 128));
      shapes += "\"},\n";
    }
  }

 private:
  struct Cell {
    double center, width;
  };
  /// Least-squares sums of the residuals, for each shape entry and for each cell.
  struct Sums {
    explicit Sums(std::size_t count) : gradients(4 * count), weights(4 * count) {}
    std::vector<double> gradients, weights;
  };

  static std::string format_number(const char* format, auto value) {
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), format, value);
    return text.data();
  }

  static int find_cell(int head_bits, float magnitude) {
    const auto edges = get_cell_edges(head_bits);
    const auto positive = edges.subspan(edges.size() / 2 + 1);
    return head_bits < 2 ? 0
                         : static_cast<int>(std::ranges::count_if(
                               positive.first(positive.size() - 1),
                               [&](float edge) { return edge <= magnitude; }));
  }

  /// Each state's successors start spread over the cell's quantiles.
  void initialize(int head_bits) {
    std::vector<std::vector<float>> members(std::max(1, (1 << head_bits) / 2));
    for (const float sample : samples_.first(1 << 20))
      members[find_cell(head_bits, std::abs(sample))].push_back(head_bits ? std::abs(sample)
                                                                          : sample);
    for (std::size_t cell = 0; cell < members.size(); ++cell) {
      auto& values = members[cell];
      std::ranges::sort(values);
      const auto count = static_cast<double>(values.size());
      const double mean =
          head_bits ? std::accumulate(values.begin(), values.end(), 0.0) / count : 0;
      const double width = 1.15 * (values[static_cast<std::size_t>(0.999 * count)] - mean);
      cells_[head_bits].push_back({mean, tail_bits_ ? width : 0});
      auto& shape = shapes_[static_cast<int>(get_shape_kind(head_bits, static_cast<int>(cell)))];
      if (!shape.empty()) continue;
      const std::size_t branch_count = std::size_t{1} << tail_bits_;
      std::vector<std::size_t> strata(branch_count);
      std::iota(strata.begin(), strata.end(), 0);
      while (shape.size() < window_count_) {
        for (std::size_t i = 1; i < branch_count; ++i)
          std::swap(strata[i], strata[random_.below(counter_++, i + 1)]);
        for (const std::size_t stratum : strata) {
          const double quantile = (static_cast<double>(stratum) + random_.uniform(counter_++)) /
                                  static_cast<double>(branch_count);
          shape.push_back(
              clamp_shape((values[static_cast<std::size_t>(quantile * count)] - mean) / width));
        }
      }
    }
  }

  static double clamp_shape(double value) { return std::clamp(value, -127.0 / 128, 127.0 / 128); }

  /// Codes some paths, moves the cells of this head size, and returns the mean squared error.
  double accumulate(int head_bits, std::size_t path_count, Sums& sums, double cell_rate = 0) {
    std::vector<std::int16_t> rounded(4 * window_count_);
    for (std::size_t kind = 0; kind < 4; ++kind) {
      for (std::size_t i = 0; i < shapes_[kind].size(); ++i)
        rounded[kind * window_count_ + i] = static_cast<std::int16_t>(shapes_[kind][i] * 32768);
    }
    auto& cells = cells_[head_bits];
    std::vector<std::array<double, 4>> cell_sums(cells.size());
    std::vector<kernels::TrellisStep> steps(kPathLength);
    std::vector<std::uint16_t> history((kPathLength + 2) * window_count_), windows(kPathLength);
    std::vector<int> path_cells(kPathLength);
    const double unit = 800 * std::exp2(head_bits + tail_bits_) / 1.15;
    double error = 0;
    for (std::size_t path = 0; path < path_count; ++path) {
      const float* values = &samples_[random_.below(counter_++, kSampleCount - kPathLength)];
      const auto get_value = [&](std::size_t j) {
        return head_bits ? std::abs(values[j]) : values[j];
      };
      const auto get_offset = [&](std::size_t j) {
        return static_cast<std::size_t>(get_shape_kind(head_bits, path_cells[j])) * window_count_;
      };
      for (std::size_t j = 0; j < kPathLength; ++j) {
        const Cell& cell = cells[path_cells[j] = find_cell(head_bits, std::abs(values[j]))];
        const double weight = std::min(cell.width * unit, 32767.0);
        const double target =
            std::clamp((get_value(j) - cell.center) / (cell.width + 1e-9), -1.0, 1.0);
        steps[j] = {&rounded[get_offset(j)], static_cast<std::int16_t>(target * weight),
                    static_cast<std::int16_t>(weight), tail_bits_};
      }
      if (tail_bits_) {
        kernels::active<kernels::FixedCodeKernels>().search(
            steps.data(), kPathLength, window_bits_,
            static_cast<std::uint32_t>(random_.bits(counter_++)), history.data(), windows.data());
      }
      for (std::size_t j = 0; j < kPathLength; ++j) {
        const Cell& cell = cells[path_cells[j]];
        const double shape = steps[j].shape[windows[j]] / 32768.0;
        const double residual = get_value(j) - cell.center - cell.width * shape;
        const double importance = std::exp2(2 * head_bits) * cell.width;
        sums.gradients[get_offset(j) + windows[j]] += importance * residual;
        sums.weights[get_offset(j) + windows[j]] += importance * cell.width;
        auto& [offset, count, slope, energy] = cell_sums[path_cells[j]];
        offset += residual, count += 1, slope += residual * shape, energy += shape * shape;
        error += residual * residual;
      }
    }
    // With fewer than two head bits a shape has one cell, and does the moving itself.
    for (std::size_t i = 0; i < cells.size() && head_bits >= 2 && tail_bits_; ++i) {
      cells[i].center += cell_rate * cell_sums[i][0] / (cell_sums[i][1] + 10);
      cells[i].width += cell_rate * cell_sums[i][2] / (cell_sums[i][3] + 10);
    }
    return error / static_cast<double>(path_count * kPathLength);
  }

  void update(std::size_t path_count, double rate) {
    Sums sums(window_count_);
    for (const int head_bits : heads_)
      accumulate(head_bits, head_bits < 2 ? path_count : path_count / 2, sums, rate / 4);
    for (std::size_t kind = 0; kind < 4; ++kind) {
      const double* weights = &sums.weights[kind * window_count_];
      const double prior = 0.05 * std::accumulate(weights, weights + window_count_, 0.0) /
                           static_cast<double>(window_count_);
      for (std::size_t i = 0; i < shapes_[kind].size(); ++i) {
        shapes_[kind][i] =
            clamp_shape(shapes_[kind][i] +
                        rate * sums.gradients[kind * window_count_ + i] / (weights[i] + prior));
      }
    }
  }

  int window_bits_, tail_bits_;
  std::vector<int> heads_;
  std::span<const float> samples_;
  std::size_t window_count_;
  Random random_{1};
  std::uint64_t counter_ = 0;
  std::array<std::vector<Cell>, kMaxHeadBits + 1> cells_;
  std::array<std::vector<double>, 4> shapes_;
};

}  // namespace

int main() {
  const std::vector<float> samples = draw_samples();
  std::string tables, shapes;
  Trainer(kernels::kShortWindow, 0, {1, 2, 3, 4}, samples).print(tables, shapes);
  for (const int window_bits : {kernels::kShortWindow, kernels::kLongWindow}) {
    for (int tail_bits = 1; tail_bits <= kMaxTailBits; ++tail_bits) {
      const bool is_short = window_bits == kernels::kShortWindow;
      std::vector<int> heads(is_short ? kMaxHeadBits + 1 : tail_bits == kMaxTailBits ? 2 : 1);
      std::iota(heads.begin(), heads.end(), 0);
      Trainer trainer(window_bits, tail_bits, heads, samples);
      trainer.train(is_short ? 1500 : 1200);
      trainer.print(tables, shapes);
    }
  }
  std::printf(
      "// Frozen: stored codes depend on every value. cpp/tools/train_tables.cpp made them.\n"
      "#include \"codec/fixed/tables.hpp\"\n\nnamespace featpress::fixed {\nnamespace {\n\n"
      "constexpr auto kTables = std::to_array<TableSource>({\n%s});\n\n"
      "constexpr auto kShapes = std::to_array<ShapeSource>({\n%s});\n\n}  // namespace\n\n"
      "constinit const std::span<const TableSource> kTableSources = kTables;\n"
      "constinit const std::span<const ShapeSource> kShapeSources = kShapes;\n\n"
      "}  // namespace featpress::fixed\n",
      tables.c_str(), shapes.c_str());
}
