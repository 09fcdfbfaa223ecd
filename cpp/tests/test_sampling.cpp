#include "support/sampling.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

using Indices = std::vector<std::size_t>;

TEST_CASE("each stratum contributes one index") {
  for (const std::size_t row_count : {101UL, 199UL, 12345UL, 1UL << 50}) {
    const Indices indices = sample_stratified(row_count, 100, 3);
    REQUIRE(indices.size() == 100);
    for (std::size_t i = 0; i < 100; ++i) {
      CHECK(indices[i] >= i * row_count / 100);
      CHECK(indices[i] < (i + 1) * row_count / 100);
    }
  }
}

TEST_CASE("periodic rows are sampled at every phase") {
  int phase_counts[4] = {};
  for (const std::size_t index : sample_stratified(16000, 4000, 0)) ++phase_counts[index % 4];
  for (const int count : phase_counts) CHECK(std::abs(count - 1000) < 100);
  CHECK(sample_stratified(1000, 10, 0) != sample_stratified(1000, 10, 1));
}

TEST_CASE("a sample has at most as many rows as its source") {
  CHECK(sample_stratified(3, 10, 0) == Indices{0, 1, 2});
  CHECK(sample_stratified(0, 10, 0).empty());
  CHECK(sample_stratified(10, 0, 0).empty());
}

TEST_CASE("RowSample copies a subset and refers to a whole matrix") {
  const auto values = testing::make_random<float>(250, 0);
  const MatrixView<const float> rows{values.data(), 50, 3, 5};
  CHECK(RowSample(rows, 50, 0).view().data == rows.data);

  const RowSample sample(rows, 7, 1);
  REQUIRE(sample.view().rows == 7);
  for (std::size_t i = 0; i < 7; ++i) {
    CHECK(sample.get_source_index(i) == sample_stratified(50, 7, 1)[i]);
    CHECK(sample.view()(i, 2) == rows(sample.get_source_index(i), 2));
  }
}

}  // namespace
}  // namespace featpress
