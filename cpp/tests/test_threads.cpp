#include <stdexcept>

#include "support/threads.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

TEST_CASE("parallel_for visits each index once, in chunks that do not depend on the threads") {
  for (const unsigned threads : {1, 2, 7}) {
    for (const std::size_t count : testing::kLengths) {
      std::vector<std::size_t> actual(count), expected(count);
      parallel_for(count, 4, threads, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) actual[i] += begin + 1;
      });
      for (std::size_t i = 0; i < count; ++i) expected[i] = i / 4 * 4 + 1;
      CHECK(actual == expected);
    }
  }
}

TEST_CASE("parallel_for rethrows the exception of the first chunk that throws") {
  const auto body = [](std::size_t begin, std::size_t) {
    if (begin >= 40) throw std::runtime_error(std::to_string(begin));
  };
  CHECK_THROWS_WITH(parallel_for(1000, 1, 4, body), "40");
}

}  // namespace
}  // namespace featpress
