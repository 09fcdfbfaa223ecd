#include "linalg/decompositions.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

using namespace testing;

/// Returns Q diag(eigenvalues) Qᵀ, where Q is a product of three random Householder reflections.
std::vector<double> make_symmetric_matrix(const std::vector<double>& eigenvalues) {
  const std::size_t n = eigenvalues.size();
  std::vector<double> matrix(n * n);
  for (std::size_t k = 0; k < n; ++k) {
    std::vector<double> eigenvector(n);
    eigenvector[k] = 1;
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      const auto normal = make_random<double>(n, seed);
      double dot = 0, squared_norm = 0;
      for (std::size_t i = 0; i < n; ++i) {
        dot += normal[i] * eigenvector[i];
        squared_norm += normal[i] * normal[i];
      }
      for (std::size_t i = 0; i < n; ++i) eigenvector[i] -= 2 * dot / squared_norm * normal[i];
    }
    for (std::size_t i = 0; i < n * n; ++i)
      matrix[i] += eigenvalues[k] * eigenvector[i / n] * eigenvector[i % n];
  }
  return matrix;
}

/// `expected` must descend, and be at most 1 in magnitude.
void check_decomposition(const std::vector<double>& expected) {
  const std::size_t n = expected.size();
  const auto matrix = make_symmetric_matrix(expected);
  std::vector<double> eigenvalues(n);
  std::vector<float> eigenvectors(n * n);
  symmetric_eigen({matrix.data(), n, n}, eigenvalues, {eigenvectors.data(), n, n});
  CHECK(compute_max_error(eigenvalues, expected) < 1e-12);

  std::vector<double> reconstructed(n * n), gram(n * n), identity(n * n);
  for (std::size_t i = 0; i < n; ++i) {
    identity[i * n + i] = 1;
    for (std::size_t j = 0; j < n; ++j) {
      for (std::size_t k = 0; k < n; ++k) {
        reconstructed[i * n + j] +=
            eigenvalues[k] * eigenvectors[k * n + i] * eigenvectors[k * n + j];
        gram[i * n + j] += double{eigenvectors[i * n + k]} * eigenvectors[j * n + k];
      }
    }
  }
  CHECK(compute_max_error(reconstructed, matrix) < 1e-6);
  CHECK(compute_max_error(gram, identity) < 1e-6);
}

TEST_CASE("symmetric_eigen recovers distinct, decaying, repeated and zero eigenvalues") {
  for_each_set_and_length([](std::size_t n) {
    std::vector<double> distinct(n), decaying(n), repeated(n);
    for (std::size_t k = 0; k < n; ++k) {
      distinct[k] = 1 - 2.0 * static_cast<double>(k) / static_cast<double>(n);
      decaying[k] = std::pow(0.5, k);
      repeated[k] = 2 * k < n ? 1 : 0;
    }
    for (const auto& eigenvalues : {distinct, decaying, repeated, std::vector<double>(n)})
      check_decomposition(eigenvalues);
  });
}

}  // namespace
}  // namespace featpress
