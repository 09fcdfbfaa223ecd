#include "mixture/transform.hpp"

#include <algorithm>

#include "kernels/short_product.hpp"
#include "mixture/rows.hpp"

namespace featpress::mixture {

// Reflections take 2 · rank · n_features multiply-adds in float, at half the speed of the 16-bit
// matrix's n_features². For wide rows, expanding that matrix would take longer than most calls.
bool Transform::is_factored() const {
  const std::size_t n = basis_.n_features;
  return basis_.rank + 1 < n && (4 * basis_.rank <= n || n > 1024);
}

Transform::FactoredForm Transform::make_factored_form() const {
  const bool is_forward = direction_ == Direction::forward;
  FactoredForm form{basis_.list_coordinates(), {}};
  for (std::size_t first = 0; first < basis_.rank; first += BlockReflector::kBlockSize) {
    form.reflectors.push_back(basis_.make_reflector(
        first, std::min(basis_.rank, first + BlockReflector::kBlockSize),
        is_forward ? BlockReflector::Order::first_to_last : BlockReflector::Order::last_to_first));
  }
  if (!is_forward) std::ranges::reverse(form.reflectors);
  return form;
}

void Transform::apply_factored(MatrixView<const float> rows, MatrixView<float> out,
                               float scale) const {
  const FactoredForm& form = factored_form_.get([&] { return make_factored_form(); });
  const std::size_t n = basis_.n_features;
  const bool is_forward = direction_ == Direction::forward;
  for (std::size_t i = 0; i < rows.rows; ++i) {
    std::fill_n(out.row(i), n, 0.0f);
    for (std::size_t k = 0; k < rows.cols; ++k)
      out(i, is_forward ? k : form.coordinates[k]) = rows(i, k) * scale;
  }
  for (const BlockReflector& reflector : form.reflectors) reflector.apply(out);
  if (!is_forward) return;
  Buffer<float> reflected(n);
  for (std::size_t i = 0; i < rows.rows; ++i) {
    std::copy_n(out.row(i), n, reflected.begin());
    for (std::size_t k = 0; k < n; ++k) out(i, k) = reflected[form.coordinates[k]];
  }
}

Buffer<std::int32_t> Transform::round_matrix(const PaddedMatrix& axes) const {
  const std::size_t n = basis_.n_features;
  Buffer<std::int32_t> words(ceil_div(n, 2) * round_up(n, kernels::kShortColumnMultiple));
  kernels::active<kernels::ShortProductKernels>().round_matrix(
      direction_ == Direction::forward ? axes.view() : axes.transpose().view(), words.data());
  return words;
}

void Transform::prepare(const PaddedMatrix& axes) const {
  short_matrix_.get([&] { return round_matrix(axes); });
}

// Decoded values must not depend on how float32 errors round to 16 bits, so the inverse is expanded
// in double. Any nearly orthogonal matrix serves the encoder.
const Buffer<std::int32_t>& Transform::get_short_matrix() const {
  return short_matrix_.get([&] {
    return round_matrix(direction_ == Direction::forward ? expand_basis<float>(basis_)
                                                         : expand_basis<double>(basis_));
  });
}

const PackedMatrix<float>& Transform::get_float_matrix() const {
  return float_matrix_.get([&] {
    const PaddedMatrix axes = expand_basis<double>(basis_);
    return PackedMatrix<float>(direction_ == Direction::forward ? axes.view()
                                                                : transposed(axes.view()));
  });
}

void Transform::apply(MatrixView<const float> rows, MatrixView<float> out, double scale,
                      const Transform& next, Buffer<std::int32_t>& scratch) const {
  if (is_factored()) {
    apply_factored(rows, out, static_cast<float>(scale));
    return;
  }
  const auto& calls = kernels::active<kernels::ShortProductKernels>();
  const std::size_t stride = get_padded_length(rows.cols) / 2;
  scratch.resize(std::max(scratch.size(), rows.rows * stride));
  const MatrixView<std::int32_t> words{scratch.data(), rows.rows, ceil_div(rows.cols, 2), stride};
  bool overflows[kMaxRows];
  calls.round(rows, words, overflows);

  for (std::size_t begin = 0, end = 0; begin < rows.rows; begin = end) {
    while (end < rows.rows && overflows[end] == overflows[begin]) ++end;
    if (overflows[begin]) {
      multiply<float>(rows.slice(begin, end), get_float_matrix(), out.slice(begin, end),
                      {.scale = scale});
      continue;
    }
    const Buffer<std::int32_t>& matrix = get_short_matrix();
    calls.multiply(
        words.slice(begin, end), {matrix.data(), ceil_div(basis_.n_features, 2), matrix.size()},
        static_cast<float>(scale / (kernels::kShortRowScale * kernels::kShortMatrixScale)),
        out.slice(begin, end), (next.is_factored() ? matrix : next.get_short_matrix()).data());
  }
}

}  // namespace featpress::mixture
