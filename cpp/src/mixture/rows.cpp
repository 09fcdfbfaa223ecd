#include "mixture/rows.hpp"

#include <numeric>
#include <utility>

#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress::mixture {

Rows::Rows(const Descriptors& matrix, std::vector<std::size_t> source_indices) : view_(matrix) {
  std::visit(
      [this](const auto& view) {
        row_count_ = view.rows;
        n_features_ = view.cols;
      },
      matrix);
  if (!source_indices.empty())
    source_indices_ = std::make_shared<const std::vector<std::size_t>>(std::move(source_indices));
}

double Rows::at(std::size_t row, std::size_t column) const {
  return std::visit([&](const auto& matrix) -> double { return matrix(row, column); }, view_);
}

std::size_t Rows::get_source_index(std::size_t row) const {
  return source_indices_ ? (*source_indices_)[first_row_ + row] : first_row_ + row;
}

std::vector<std::size_t> Rows::list_source_indices() const {
  std::vector<std::size_t> indices(row_count_);
  for (std::size_t i = 0; i < row_count_; ++i) indices[i] = get_source_index(i);
  return indices;
}

Rows Rows::slice(std::size_t begin, std::size_t end) const {
  Rows rows = *this;
  std::visit([&](auto& matrix) { matrix = matrix.slice(begin, end); }, rows.view_);
  rows.row_count_ = end - begin;
  rows.first_row_ += begin;
  return rows;
}

template <class T>
Rows Rows::adopt(std::vector<T> values, std::vector<std::size_t> source_indices) const {
  const auto storage = std::make_shared<const std::vector<T>>(std::move(values));
  const MatrixView<const T> matrix{storage->data(), source_indices.size(), n_features_};
  Rows rows(matrix, std::move(source_indices));
  rows.storage_ = storage;
  return rows;
}

Rows Rows::gather(std::span<const std::size_t> row_indices) const {
  std::vector<std::size_t> source_indices;
  source_indices.reserve(row_indices.size());
  for (const std::size_t row : row_indices) source_indices.push_back(get_source_index(row));
  return std::visit(
      [&](const auto& matrix) {
        return adopt(gather_rows(matrix, row_indices), std::move(source_indices));
      },
      view_);
}

Rows Rows::sample(std::size_t sample_count, std::uint64_t seed) const {
  return sample_count >= row_count_ ? *this
                                    : gather(sample_stratified(row_count_, sample_count, seed));
}

Rows Rows::compand(kernels::Compander compander) const {
  std::vector<float> values(row_count_ * n_features_);
  const std::vector<float> origin(n_features_);
  center(compander, origin.data(), 1, {values.data(), row_count_, n_features_});
  return adopt(std::move(values), list_source_indices());
}

void Rows::require_finite() const {
  const auto* floats = std::get_if<MatrixView<const float>>(&view_);
  for (std::size_t i = 0; floats && i < row_count_; ++i)
    featpress::require_finite("X", floats->slice(i, i + 1), get_source_index(i));
}

void Rows::center(const std::uint32_t* order, kernels::Compander compander, const float* mean,
                  float scale, MatrixView<float> out, kernels::ValueRange& range) const {
  std::visit(
      [&]<class T>(const MatrixView<const T>& matrix) {
        const kernels::CenterCalls<T>& calls = kernels::active<kernels::CoefficientKernels>();
        calls.center(matrix, order, compander, mean, scale, out, range);
      },
      view_);
}

void Rows::center(kernels::Compander compander, const float* mean, float scale,
                  MatrixView<float> out) const {
  std::vector<std::uint32_t> order(out.rows);
  std::iota(order.begin(), order.end(), 0);
  kernels::ValueRange range;
  center(order.data(), compander, mean, scale, out, range);
}

}  // namespace featpress::mixture
