#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codec/lossless/elements.hpp"

namespace featpress::lossless {

/// Finds rows of one array by their content.
class RowIndex {
 public:
  /// An empty index of `rows`, which must outlive it and number fewer than 2³² - 1.
  RowIndex(Bytes rows, std::size_t row_size);

  static std::uint64_t hash_row(Bytes row);

  /// Indexes row `index`, whose hash is `hash`. Returns the equal row that it replaces, if any.
  std::optional<std::uint32_t> insert(std::uint32_t index, std::uint64_t hash);
  std::optional<std::uint32_t> find(Bytes row, std::uint64_t hash) const;

  Bytes get_row(std::size_t index) const { return rows_.subspan(index * row_size_, row_size_); }

 private:
  struct Slot {
    std::uint32_t number;  ///< A row index plus one, or zero if the slot is free.
    std::uint32_t hash;
  };

  std::size_t find_slot(Bytes row, std::uint64_t hash) const;

  Bytes rows_;
  std::size_t row_size_;
  std::vector<Slot> slots_;
};

/// The rows of a block as references, and the rows that no reference replaces.
struct DeduplicatedRows {
  /// Per row: 0 for the next of `literals`, k for row k - 1 of the dictionary, or the dictionary's
  /// row count plus d for the row d rows earlier. Empty if no row is replaced.
  std::vector<std::uint32_t> references;
  std::vector<std::uint8_t> literals;
};

struct SampleRepeats {
  /// Up to RowDictionary::kMaxSize bytes of the rows that occur in more than one block.
  std::vector<std::uint8_t> shared_rows;
  /// The first occurrence of each row. Empty if repeats are too rare to affect a fit.
  std::vector<std::uint8_t> distinct_rows;
};

/// Rows that a model stores once because they occur in several blocks.
class RowDictionary {
 public:
  static constexpr std::size_t kMaxSize = 32 << 20;

  RowDictionary(std::vector<std::uint8_t> rows, std::size_t row_size);
  RowDictionary(const RowDictionary&) = delete;
  RowDictionary& operator=(const RowDictionary&) = delete;

  /// False for rows so short that element streams find their repeats at less cost.
  static bool is_supported(std::size_t row_size) { return row_size > 8; }

  static SampleRepeats find_shared_rows(Bytes sample, std::size_t row_size,
                                        std::size_t block_row_count);

  DeduplicatedRows deduplicate(Bytes rows) const;
  /// The inverse. `rows` has one row per reference, and `literals` one per zero reference.
  void expand(std::span<const std::uint32_t> references, Bytes literals, MutableBytes rows) const;

 private:
  std::vector<std::uint8_t> rows_;
  std::size_t row_size_;
  RowIndex index_;
};

}  // namespace featpress::lossless
