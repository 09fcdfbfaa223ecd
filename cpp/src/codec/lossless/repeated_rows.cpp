#include "codec/lossless/repeated_rows.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr std::size_t kMaxRowCount = std::size_t{1} << 31;

bool is_searched(Bytes rows, std::size_t row_size) {
  return RowDictionary::is_supported(row_size) && rows.size() / row_size <= kMaxRowCount;
}

/// The rows whose reference is zero.
std::vector<std::uint8_t> select_literals(Bytes rows, std::size_t row_size,
                                          std::span<const std::uint32_t> references) {
  std::vector<std::uint8_t> literals;
  literals.reserve(static_cast<std::size_t>(std::ranges::count(references, 0)) * row_size);
  for (std::size_t i = 0; i < references.size(); ++i) {
    const Bytes row = rows.subspan(i * row_size, row_size);
    if (references[i] == 0) literals.insert(literals.end(), row.begin(), row.end());
  }
  return literals;
}

}  // namespace

RowIndex::RowIndex(Bytes rows, std::size_t row_size)
    : rows_(rows), row_size_(row_size), slots_(std::bit_ceil(2 * (rows.size() / row_size) + 1)) {}

std::uint64_t RowIndex::hash_row(Bytes row) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(row.data()), row.size()});
}

std::size_t RowIndex::find_slot(Bytes row, std::uint64_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t i = hash & mask;
  while (slots_[i].number != 0 && (slots_[i].hash != hash >> 32 ||
                                   !std::ranges::equal(get_row(slots_[i].number - 1), row))) {
    i = (i + 1) & mask;
  }
  return i;
}

std::optional<std::uint32_t> RowIndex::insert(std::uint32_t index, std::uint64_t hash) {
  const Slot replaced = std::exchange(slots_[find_slot(get_row(index), hash)],
                                      {index + 1, static_cast<std::uint32_t>(hash >> 32)});
  return replaced.number == 0 ? std::nullopt : std::optional(replaced.number - 1);
}

std::optional<std::uint32_t> RowIndex::find(Bytes row, std::uint64_t hash) const {
  const Slot slot = slots_[find_slot(row, hash)];
  return slot.number == 0 ? std::nullopt : std::optional(slot.number - 1);
}

RowDictionary::RowDictionary(std::vector<std::uint8_t> rows, std::size_t row_size)
    : rows_(std::move(rows)), row_size_(row_size), index_(rows_, row_size) {
  for (std::uint32_t i = 0; i < rows_.size() / row_size; ++i) {
    index_.insert(i, RowIndex::hash_row(index_.get_row(i)));
  }
}

SampleRepeats RowDictionary::find_shared_rows(Bytes sample, std::size_t row_size,
                                              std::size_t block_row_count) {
  SampleRepeats repeats;
  if (!is_searched(sample, row_size)) return repeats;
  const std::size_t row_count = sample.size() / row_size;
  RowIndex index(sample, row_size);
  std::vector<bool> is_shared(row_count);
  std::vector<std::uint32_t> repeat_flags(row_count);
  // Hashing first leaves a loop short enough for the table's cache misses to overlap.
  std::vector<std::uint64_t> hashes(row_count);
  for (std::size_t i = 0; i < row_count; ++i) hashes[i] = RowIndex::hash_row(index.get_row(i));
  for (std::uint32_t i = 0; i < row_count; ++i) {
    const Bytes row = index.get_row(i);
    const auto previous = index.insert(i, hashes[i]);
    if (!previous) continue;
    repeat_flags[i] = 1;
    is_shared[i] = is_shared[*previous];
    if (is_shared[i] || *previous / block_row_count == i / block_row_count ||
        repeats.shared_rows.size() + row_size > kMaxSize) {
      continue;
    }
    repeats.shared_rows.insert(repeats.shared_rows.end(), row.begin(), row.end());
    is_shared[i] = true;
  }
  if (std::reduce(repeat_flags.begin(), repeat_flags.end()) > row_count / 100) {
    repeats.distinct_rows = select_literals(sample, row_size, repeat_flags);
  }
  return repeats;
}

DeduplicatedRows RowDictionary::deduplicate(Bytes rows) const {
  if (!is_searched(rows, row_size_)) return {};
  const auto stored_count = static_cast<std::uint32_t>(rows_.size() / row_size_);
  RowIndex earlier_rows(rows, row_size_);
  std::vector<std::uint32_t> references(rows.size() / row_size_);
  for (std::uint32_t i = 0; i < references.size(); ++i) {
    const Bytes row = earlier_rows.get_row(i);
    const std::uint64_t hash = RowIndex::hash_row(row);
    if (const auto stored = index_.find(row, hash)) {
      references[i] = *stored + 1;
    } else if (const auto earlier = earlier_rows.insert(i, hash)) {
      references[i] = stored_count + i - *earlier;
    }
  }
  if (std::ranges::all_of(references, std::logical_not{})) return {};
  auto literals = select_literals(rows, row_size_, references);
  return {std::move(references), std::move(literals)};
}

void RowDictionary::expand(std::span<const std::uint32_t> references, Bytes literals,
                           MutableBytes rows) const {
  const std::size_t stored_count = rows_.size() / row_size_;
  for (std::size_t i = 0; i < references.size(); ++i) {
    const std::size_t reference = references[i];
    require_format(reference <= stored_count + i, kCorruptData, "row ", i,
                   " of a block refers to a row before the first");
    Bytes source;
    if (reference == 0) {
      source = literals.first(row_size_);
      literals = literals.subspan(row_size_);
    } else if (reference <= stored_count) {
      source = index_.get_row(reference - 1);
    } else {
      source = rows.subspan((i - (reference - stored_count)) * row_size_, row_size_);
    }
    std::ranges::copy(source, &rows[i * row_size_]);
  }
}

}  // namespace featpress::lossless
