#include <filesystem>
#include <numeric>
#include <random>

#include "featpress/errors.hpp"
#include "featpress/index.hpp"
#include "index/inverted_list.hpp"
#include "index/model.hpp"
#include "testing.hpp"

namespace featpress::ivf {
namespace {

using testing::make_random;

TEST_CASE("a compact matrix multiplies as its entries do") {
  testing::for_each_set_and_length([](std::size_t length) {
    const std::size_t row_count = 2 * length + 1;
    const auto entries = make_random<float>(row_count * length, 0),
               biases = make_random<float>(row_count + 16, 1);
    auto vector = make_random<float>(length, 2);
    vector.resize(fixed::pad_length(length), 0.0F);
    for (const bool is_precise : {false, true}) {
      const CompactMatrix matrix({entries.data(), row_count, length}, is_precise);
      Buffer<float> products(row_count + 16), scores(row_count + 16), sum(vector.size());
      matrix.multiply(vector.data(), products.data());
      matrix.score(vector.data(), -2, biases.data(), scores.data());
      const double tolerance = is_precise ? 1e-4 : 0.008 * std::sqrt(static_cast<double>(length));
      for (std::size_t i = 0; i < row_count; ++i) {
        const double expected = std::inner_product(
            &entries[i * length], &entries[i * length] + length, vector.begin(), 0.0);
        CHECK(std::abs(products[i] - expected) < tolerance);
        CHECK(std::abs(matrix.dot_row(i, vector.data()) - expected) < tolerance);
        CHECK(std::abs(scores[i] - (biases[i] - 2 * expected)) < 5 * tolerance);
      }
      const float squared_norm = matrix.add_row(1, 3, vector.data(), sum.data());
      for (std::size_t j = 0; j < length; ++j)
        CHECK(std::abs(sum[j] - (vector[j] + 3 * entries[length + j])) < 0.013);
      CHECK(squared_norm ==
            doctest::Approx(std::inner_product(sum.data(), sum.data() + length, sum.data(), 0.0)));
    }
  });
}

TEST_CASE("a scan gives each eligible row the key of its head") {
  testing::for_each_set_and_length([](std::size_t row_count) {
    const std::size_t head_bytes = 1 + row_count % 19, record_bytes = head_bytes + 5;
    auto records = make_random<std::uint8_t>(row_count * record_bytes, 0, 0, 256);
    InvertedList list(head_bytes, record_bytes);
    std::vector<std::uint64_t> masks(ceil_div(row_count, 64));
    for (std::size_t row = 0; row < row_count; ++row) {
      records[(row + 1) * record_bytes - 1] = 127;  // Norms from 1 to 2.
      list.reserve(1, row);
      list.resize(row + 1);
      list.write_row(row, &records[row * record_bytes], row);
      masks[row / 64] |= std::uint64_t{row % 3 != 1} << row % 64;
    }
    // Whole weights up to 31 are not rounded, and these cannot reach the entries' limit.
    const std::size_t bit_count = 8 * round_up(head_bytes, kernels::kScannedBytePadding);
    auto query = make_random<float>(bit_count + 16, 1, -10, 10);
    for (float& value : query) value = std::round(value);
    query[0] = 31;
    Buffer<float> factors(bit_count, 0.0F);
    Buffer<std::int32_t> coefficients(bit_count);
    for (std::size_t i = 0; i < bit_count; ++i)
      coefficients[i] = static_cast<std::int32_t>((i + 1) / 2);
    std::fill_n(factors.begin(), 8 * head_bytes, 1.0F);

    const auto& calls = kernels::active<kernels::ListScanKernels>();
    kernels::ScoreTables tables{};
    calls.build_tables({coefficients.data(), factors.data(), head_bytes}, query.data(), tables);
    ShortlistBuffer buffer;
    kernels::Shortlist& shortlist = buffer.reset(row_count);
    calls.scan({list.get_blocks(), row_count, head_bytes, head_bytes, masks.data(), 1000, 5, 0.5F,
                3, -2, list.get_blocks()},
               tables, shortlist);
    REQUIRE(shortlist.size == row_count - (row_count + 1) / 3);
    for (std::size_t i = 0; i < shortlist.size; ++i) {
      const auto row = static_cast<std::size_t>(shortlist.rows[i] - 1000);
      REQUIRE((row < row_count && row % 3 != 1));
      const std::span record(&records[row * record_bytes], record_bytes);
      double score = 0;
      for (std::size_t bit = 0; bit < 8 * head_bytes; ++bit)
        score += ((record[bit / 8] >> (7 - bit % 8) & 1) - 0.5) * query[coefficients[bit]];
      const double norm = 0.5 * read_norm(record);
      CHECK(std::abs(shortlist.keys[i] - (5 + norm * (3 * norm - 2 * score))) < 1e-2);
    }
  });
}

TEST_CASE("selection keeps exactly the lowest keys, ties included") {
  testing::for_each_set_and_length([](std::size_t capacity) {
    for (const double range : {2.0, 1e6}) {
      auto keys = make_random<float>(7 * capacity + 200, capacity, -range, range);
      for (float& key : keys) key = std::round(key);
      std::vector<float> expected(keys.begin(), keys.end());
      std::ranges::sort(expected);
      expected.resize(capacity);
      keys.resize(round_up(keys.size(), kernels::kBlockRows),
                  std::numeric_limits<float>::infinity());
      ShortlistBuffer buffer;
      kernels::Shortlist& shortlist = buffer.reset(capacity);
      kernels::active<kernels::ListScanKernels>().select(keys.data(), keys.size(), shortlist);
      std::vector<float> actual;
      for (const std::int32_t row : std::span(shortlist.rows, shortlist.size))
        actual.push_back(keys[row]);
      std::ranges::sort(actual);
      CHECK(actual == expected);
    }
  });
}

TEST_CASE("an index is saved whole, and replaces a file only on request") {
  const auto values = make_random<float>(std::size_t{50} * 16, 0);
  const MatrixView<const float> rows{values.data(), 50, 16};
  Index index(16, 12);
  index.add(rows);
  const auto path = std::filesystem::temp_directory_path() /
                    ("featpress-" + std::to_string(std::random_device{}()) + ".fpi");
  index.save(path);
  CHECK_THROWS_AS(index.save(path), std::filesystem::filesystem_error);
  std::filesystem::permissions(
      path, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  index.save(path, true);
  CHECK((std::filesystem::status(path).permissions() & std::filesystem::perms::others_read) ==
        std::filesystem::perms::none);
  CHECK(Index::load(path, true).search(rows.slice(7, 9), 1).ids.integers ==
        std::vector<std::int64_t>{7, 8});
  std::filesystem::resize_file(path, 100);
  CHECK_THROWS_AS(Index::load(path), FormatError);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace featpress::ivf
