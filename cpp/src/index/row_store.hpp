// The rows of an index: its inverted lists, their ids, and the hash table that finds a row by id.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "featpress/index.hpp"
#include "index/inverted_list.hpp"
#include "index/model.hpp"

namespace featpress::ivf {

/// Shortlists number the rows in 31 bits.
constexpr std::size_t kMaxRowCount = (std::size_t{1} << 31) - 1024;

struct Location {
  std::uint32_t list, row;
};

/// Which rows a search may return.
struct Filter {
  const std::uint64_t* get_masks(std::size_t list) const { return &masks[first_blocks[list]]; }

  std::vector<std::uint64_t> masks;  ///< A bit per row, in whole words for each list.
  std::vector<std::size_t> first_blocks, counts;
  std::size_t total = 0;
};

/// Const methods may run on many threads at once. A change that throws changes nothing.
class RowStore {
 public:
  explicit RowStore(const Model& model);
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;
  ~RowStore() { drop_locator(); }

  std::size_t size() const { return size_; }
  const std::vector<InvertedList>& get_lists() const { return lists_; }
  /// For each list, at least the norm of each of its residuals; padded with zeros.
  const Buffer<float>& get_max_norms() const { return max_norms_; }
  float get_max_norm() const { return max_norm_; }
  bool has_string_ids() const { return has_string_ids_; }
  std::size_t count_bytes() const;

  /// Appends the id of a row to the member of `ids` for its type.
  void append_id(Location location, IdList& ids) const;
  /// The row of each id, if it has one. Throws if the ids are of the other type.
  std::vector<std::optional<Location>> locate(const Ids& ids) const;
  Filter make_filter(const Ids& allowed_ids) const;
  CodedRows read_rows(std::span<const Location> locations) const;
  std::vector<Location> list_locations() const;

  /// The `count` integers after the highest id that was ever added.
  std::vector<std::int64_t> make_next_ids(std::size_t count) const;
  /// Adds rows, which replace those with the same ids. Of equal ids, the last counts.
  void add(const CodedRows& rows, const Ids& ids);
  std::size_t remove(const Ids& ids);

  void write(const ByteSink& sink) const;
  /// Reads what write() wrote. With an `owner` of the bytes, the lists refer to them.
  void read(ByteReader& reader, std::shared_ptr<const void> owner);

 private:
  /// Open addressing with linear probing. A slot holds 0, or 1 + row · list count + list.
  struct Locator {
    std::uint64_t get(std::size_t slot) const { return read_packed(bytes.data(), width, slot); }
    void set(std::size_t slot, std::uint64_t entry) {
      write_packed(bytes.data(), width, slot, entry);
    }
    std::size_t get_home(std::uint64_t hash) const {
      return static_cast<std::size_t>(__uint128_t{hash} * slot_count >> 64);
    }
    std::size_t get_next(std::size_t slot) const { return slot + 1 < slot_count ? slot + 1 : 0; }

    std::size_t slot_count;
    unsigned width;
    std::vector<std::uint8_t> bytes;
  };

  std::string_view get_string(std::uint64_t key) const;
  std::size_t find_string_end(std::uint64_t key) const;
  void check_strings();
  std::uint64_t hash_row(Location location) const;
  std::uint64_t pack(Location location) const {
    return 1 + std::uint64_t{location.row} * lists_.size() + location.list;
  }
  Location unpack(std::uint64_t entry) const;

  /// Built on first use, since ascending integer ids and unfiltered searches never need it.
  const Locator& get_locator() const;
  Locator* get_locator_if_built() const { return built_locator_.load(); }
  void drop_locator();
  std::size_t find_slot(const Locator& locator, Location location, std::uint64_t entry) const;

  template <class Id>
  std::optional<Location> find(const Id& id) const;
  template <class Id>
  void add_rows(const CodedRows& rows, std::span<const Id> ids);
  void check_id_type(const Ids& ids) const;
  /// Sorts the locations and drops repeats, then makes their lists writable.
  void prepare_removal(std::vector<Location>& locations);
  void remove_rows(std::span<const Location> locations, std::uint8_t* record);
  void compact_strings();

  std::size_t record_bytes_;
  std::vector<InvertedList> lists_;
  Buffer<float> max_norms_;
  float max_norm_ = 0;
  std::size_t size_ = 0;
  std::int64_t max_id_ = -1;
  bool has_string_ids_ = false;
  /// Each id's length as a varint and then its bytes. A removed one's are zeros.
  ByteWriter strings_;
  std::size_t removed_string_bytes_ = 0;
  std::shared_ptr<const void> mapping_;
  mutable std::atomic<Locator*> built_locator_ = nullptr;
};

}  // namespace featpress::ivf
