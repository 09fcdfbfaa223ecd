#include "index/row_store.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "base/random.hpp"
#include "support/checks.hpp"

namespace featpress::ivf {
namespace {

using kernels::kBlockRows;

/// The locator's load factor when it is built, and that at which it is rebuilt.
constexpr double kInitialLoad = 0.62, kMaxLoad = 0.82;

std::uint64_t hash_id(std::int64_t id) { return Random::mix(static_cast<std::uint64_t>(id)); }
std::uint64_t hash_id(std::string_view id) {
  return Random::mix(std::hash<std::string_view>{}(id));
}

std::size_t count_ids(const Ids& ids) {
  return std::visit([](const auto& span) { return span.size(); }, ids);
}

/// The indices of the ids that no later one repeats, ascending.
template <class Id>
std::vector<std::size_t> find_last_occurrences(std::span<const Id> ids) {
  std::vector<std::size_t> indices(ids.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (std::ranges::adjacent_find(ids, std::greater_equal{}) == ids.end()) return indices;
  std::ranges::sort(indices, [&](std::size_t a, std::size_t b) {
    const auto order = ids[a] <=> ids[b];
    return order == 0 ? a > b : order < 0;
  });
  const auto have_same_id = [&](std::size_t a, std::size_t b) { return ids[a] == ids[b]; };
  indices.erase(std::unique(indices.begin(), indices.end(), have_same_id), indices.end());
  std::ranges::sort(indices);
  return indices;
}

}  // namespace

RowStore::RowStore(const Model& model)
    : record_bytes_(model.bytes_per_vector),
      max_norms_(round_up(model.get_zero_list() + 1, kBlockRows), 0.0F) {
  lists_.reserve(model.get_zero_list() + 1);
  for (std::size_t list = 0; list <= model.get_zero_list(); ++list)
    lists_.emplace_back(model.get_code(list).get_head_bytes(), record_bytes_);
}

std::size_t RowStore::count_bytes() const {
  const Locator* const locator = get_locator_if_built();
  std::size_t total = sizeof(RowStore) + lists_.size() * sizeof(InvertedList) +
                      max_norms_.size() * sizeof(float) + strings_.bytes.capacity() +
                      (locator ? locator->bytes.size() : 0);
  for (const InvertedList& list : lists_) total += list.count_bytes();
  return total;
}

std::string_view RowStore::get_string(std::uint64_t key) const {
  ByteReader reader(strings_.bytes, "index");
  reader.take(key);
  const auto bytes = reader.take(reader.get_varint());
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void RowStore::append_id(Location location, IdList& ids) const {
  const std::uint64_t key = lists_[location.list].get_key(location.row);
  if (has_string_ids_) {
    ids.strings.emplace_back(get_string(key));
  } else {
    ids.integers.push_back(static_cast<std::int64_t>(key));
  }
}

std::uint64_t RowStore::hash_row(Location location) const {
  const std::uint64_t key = lists_[location.list].get_key(location.row);
  return has_string_ids_ ? hash_id(get_string(key)) : hash_id(static_cast<std::int64_t>(key));
}

Location RowStore::unpack(std::uint64_t entry) const {
  return {static_cast<std::uint32_t>((entry - 1) % lists_.size()),
          static_cast<std::uint32_t>((entry - 1) / lists_.size())};
}

/// The first slot on the probe sequence of the row at `location` that holds `entry`.
std::size_t RowStore::find_slot(const Locator& locator, Location location,
                                std::uint64_t entry) const {
  std::size_t slot = locator.get_home(hash_row(location));
  while (locator.get(slot) != entry) slot = locator.get_next(slot);
  return slot;
}

const RowStore::Locator& RowStore::get_locator() const {
  Locator* built = get_locator_if_built();
  if (built) return *built;
  // Threads that race each build one and keep the first.
  const std::size_t longest = std::ranges::max_element(lists_, {}, &InvertedList::size)->size();
  const auto slot_count = static_cast<std::size_t>(static_cast<double>(size_) / kInitialLoad) + 64;
  const unsigned width = choose_width((longest * 3 / 2 + 64) * lists_.size());
  auto locator = std::make_unique<Locator>(
      Locator{slot_count, width,
              std::vector<std::uint8_t>(slot_count * width / 8 + 2 * sizeof(std::uint64_t))});
  for (std::uint32_t list = 0; list < lists_.size(); ++list) {
    for (std::uint32_t row = 0; row < lists_[list].size(); ++row)
      locator->set(find_slot(*locator, {list, row}, 0), pack({list, row}));
  }
  return built_locator_.compare_exchange_strong(built, locator.get()) ? *locator.release() : *built;
}

void RowStore::drop_locator() {
  const std::unique_ptr<Locator> dropped(built_locator_.exchange(nullptr));
}

template <class Id>
std::optional<Location> RowStore::find(const Id& id) const {
  constexpr bool kIsInteger = std::is_integral_v<Id>;
  if constexpr (kIsInteger) {
    if (id > max_id_) return {};
  }
  if (size_ == 0) return {};
  const Locator& locator = get_locator();
  for (std::size_t slot = locator.get_home(hash_id(id)); locator.get(slot) != 0;
       slot = locator.get_next(slot)) {
    const Location location = unpack(locator.get(slot));
    const std::uint64_t key = lists_[location.list].get_key(location.row);
    if constexpr (kIsInteger) {
      if (static_cast<std::int64_t>(key) == id) return location;
    } else {
      if (get_string(key) == id) return location;
    }
  }
  return {};
}

void RowStore::check_id_type(const Ids& ids) const {
  const bool are_strings = std::holds_alternative<std::span<const std::string>>(ids);
  require(size_ == 0 || count_ids(ids) == 0 || are_strings == has_string_ids_, "the index has ",
          has_string_ids_ ? "string" : "integer", " ids, got ",
          are_strings ? "strings" : "integers");
}

std::vector<std::optional<Location>> RowStore::locate(const Ids& ids) const {
  check_id_type(ids);
  std::vector<std::optional<Location>> locations;
  locations.reserve(count_ids(ids));
  std::visit(
      [&](const auto& span) {
        for (const auto& id : span) locations.push_back(find(id));
      },
      ids);
  return locations;
}

Filter RowStore::make_filter(const Ids& allowed_ids) const {
  Filter filter;
  std::size_t block_count = 0;
  for (const InvertedList& list : lists_) {
    filter.first_blocks.push_back(block_count);
    block_count += ceil_div(list.size(), kBlockRows);
  }
  filter.masks.resize(block_count + 1);
  filter.counts.resize(lists_.size());
  for (const auto& location : locate(allowed_ids)) {
    if (!location) continue;
    std::uint64_t& mask =
        filter.masks[filter.first_blocks[location->list] + location->row / kBlockRows];
    const std::uint64_t bit = 1ULL << location->row % kBlockRows;
    filter.counts[location->list] += (mask & bit) == 0 ? 1 : 0;
    mask |= bit;
  }
  filter.total = std::accumulate(filter.counts.begin(), filter.counts.end(), std::size_t{0});
  return filter;
}

CodedRows RowStore::read_rows(std::span<const Location> locations) const {
  CodedRows rows{{}, Buffer<std::uint8_t>(locations.size() * record_bytes_)};
  for (const Location location : locations) {
    lists_[location.list].read_record(location.row,
                                      &rows.records[rows.lists.size() * record_bytes_]);
    rows.lists.push_back(location.list);
  }
  return rows;
}

std::vector<Location> RowStore::list_locations() const {
  std::vector<Location> locations;
  locations.reserve(size_);
  for (std::uint32_t list = 0; list < lists_.size(); ++list) {
    for (std::uint32_t row = 0; row < lists_[list].size(); ++row) locations.push_back({list, row});
  }
  return locations;
}

std::vector<std::int64_t> RowStore::make_next_ids(std::size_t count) const {
  require(size_ == 0 || count == 0 || !has_string_ids_,
          "the index has string ids, so ids must be given");
  require(max_id_ <= std::numeric_limits<std::int64_t>::max() - static_cast<std::int64_t>(count),
          "consecutive ids after ", max_id_, " would overflow int64, so ids must be given");
  std::vector<std::int64_t> ids(count);
  for (std::size_t i = 0; i < count; ++i) ids[i] = max_id_ + 1 + static_cast<std::int64_t>(i);
  return ids;
}

void RowStore::prepare_removal(std::vector<Location>& locations) {
  // A removal moves its list's last row, so later rows go first.
  const auto get_order = [this](Location location) { return pack(location); };
  std::ranges::sort(locations, std::greater{}, get_order);
  const auto are_equal = [this](Location a, Location b) { return pack(a) == pack(b); };
  locations.erase(std::unique(locations.begin(), locations.end(), are_equal), locations.end());
  for (const Location location : locations) lists_[location.list].reserve(0, 0);
}

void RowStore::remove_rows(std::span<const Location> locations, std::uint8_t* record) {
  for (const Location location : locations) {
    // Backward-shift deletion: later entries of the cluster move up unless that passes their home.
    Locator& locator = *get_locator_if_built();
    std::size_t hole = find_slot(locator, location, pack(location));
    for (std::size_t slot = locator.get_next(hole); locator.get(slot) != 0;
         slot = locator.get_next(slot)) {
      const std::size_t home = locator.get_home(hash_row(unpack(locator.get(slot))));
      const bool stays = hole < slot ? hole < home && home <= slot : hole < home || home <= slot;
      if (!stays) locator.set(std::exchange(hole, slot), locator.get(slot));
    }
    locator.set(hole, 0);

    InvertedList& list = lists_[location.list];
    if (has_string_ids_) {
      const std::uint64_t key = list.get_key(location.row);
      const std::size_t end = find_string_end(key);
      std::fill_n(&strings_.bytes[key], end - key, 0);
      removed_string_bytes_ += end - key;
    }
    const Location last{location.list, static_cast<std::uint32_t>(list.size() - 1)};
    if (last.row != location.row) {
      locator.set(find_slot(locator, last, pack(last)), pack(location));
      list.read_record(last.row, record);
      list.write_row(location.row, record, list.get_key(last.row));
    }
    list.resize(last.row);
    --size_;
  }
}

void RowStore::compact_strings() {
  if (2 * removed_string_bytes_ <= strings_.bytes.size()) return;
  // In the order of their offsets no key grows, so each still fits its list's width.
  std::vector<Location> locations = list_locations();
  std::ranges::sort(locations, {}, [this](Location at) { return lists_[at.list].get_key(at.row); });
  for (InvertedList& list : lists_) list.reserve(0, 0);
  ByteWriter kept;
  kept.bytes.reserve(strings_.bytes.size() -
                     std::min(removed_string_bytes_, strings_.bytes.size()));
  for (const Location location : locations) {
    const std::string_view id = get_string(lists_[location.list].get_key(location.row));
    lists_[location.list].set_key(location.row, kept.bytes.size());
    kept.put_varint(id.size());
    kept.put_array(id.data(), id.size());
  }
  strings_ = std::move(kept);
  removed_string_bytes_ = 0;
}

template <class Id>
void RowStore::add_rows(const CodedRows& rows, std::span<const Id> ids) {
  constexpr bool kAreStrings = !std::is_integral_v<Id>;
  compact_strings();
  const std::vector<std::size_t> added = find_last_occurrences(ids);
  std::vector<Location> replaced;
  for (const std::size_t i : added) {
    if (const auto location = find(ids[i])) replaced.push_back(*location);
  }
  require(size_ + added.size() - replaced.size() <= kMaxRowCount, "an index holds at most ",
          kMaxRowCount, " rows");

  // Everything that can throw comes before the first change.
  std::vector<std::uint64_t> keys(ids.size());
  ByteWriter new_strings;
  for (const std::size_t i : added) {
    if constexpr (kAreStrings) {
      keys[i] = strings_.bytes.size() + new_strings.bytes.size();
      new_strings.put_varint(ids[i].size());
      new_strings.put_array(ids[i].data(), ids[i].size());
    } else {
      keys[i] = static_cast<std::uint64_t>(ids[i]);
    }
  }
  const std::size_t string_bytes = strings_.bytes.size() + new_strings.bytes.size();
  if (string_bytes > strings_.bytes.capacity())
    strings_.bytes.reserve(
        std::max(string_bytes, strings_.bytes.size() + strings_.bytes.size() / 16));
  std::vector<std::size_t> by_list = added;
  std::ranges::stable_sort(by_list, {}, [&](std::size_t i) { return rows.lists[i]; });
  std::vector<std::span<const std::size_t>> groups;
  for (auto first = by_list.begin(); first != by_list.end();) {
    const std::uint32_t list = rows.lists[*first];
    const auto end =
        std::find_if(first, by_list.end(), [&](std::size_t i) { return rows.lists[i] != list; });
    const std::span<const std::size_t> group(first, end);
    lists_[list].reserve(group.size(),
                         keys[std::ranges::max(group, {}, [&](std::size_t i) { return keys[i]; })]);
    groups.push_back(group);
    first = end;
  }
  prepare_removal(replaced);
  Buffer<std::uint8_t> record(record_bytes_);

  remove_rows(replaced, record.data());
  has_string_ids_ = kAreStrings;
  strings_.put_array(new_strings.bytes.data(), new_strings.bytes.size());
  size_ += added.size();
  for (const auto group : groups) {
    const std::uint32_t list = rows.lists[group[0]];
    Location location{list, static_cast<std::uint32_t>(lists_[list].size())};
    lists_[list].resize(location.row + group.size());
    Locator* locator = get_locator_if_built();
    if (locator &&
        (static_cast<double>(size_) > kMaxLoad * static_cast<double>(locator->slot_count) ||
         choose_width((lists_[list].size() + 1) * lists_.size()) > locator->width)) {
      drop_locator();
      locator = nullptr;
    }
    for (const std::size_t i : group) {
      const std::uint8_t* const source = &rows.records[i * record_bytes_];
      lists_[list].write_row(location.row, source, keys[i]);
      if (locator) locator->set(find_slot(*locator, location, 0), pack(location));
      ++location.row;
      max_norms_[list] = std::max(max_norms_[list], read_norm({source, record_bytes_}));
      if constexpr (!kAreStrings) max_id_ = std::max(max_id_, ids[i]);
    }
    max_norm_ = std::max(max_norm_, max_norms_[list]);
  }
}

void RowStore::add(const CodedRows& rows, const Ids& ids) {
  check_id_type(ids);
  if (count_ids(ids) > 0) std::visit([&](const auto& span) { add_rows(rows, span); }, ids);
}

std::size_t RowStore::remove(const Ids& ids) {
  std::vector<Location> locations;
  for (const auto& location : locate(ids)) {
    if (location) locations.push_back(*location);
  }
  prepare_removal(locations);
  Buffer<std::uint8_t> record(record_bytes_);
  remove_rows(locations, record.data());
  for (const Location location : locations) lists_[location.list].shrink();
  compact_strings();
  if (const Locator* locator = get_locator_if_built();
      locator && locator->slot_count > 4 * size_ + 256)
    drop_locator();
  return locations.size();
}

void RowStore::write(const ByteSink& sink) const {
  ByteWriter header;
  header.put<std::uint8_t>(has_string_ids_ ? 1 : 0);
  header.put(max_id_);
  header.put<std::uint64_t>(strings_.bytes.size());
  for (std::size_t list = 0; list < lists_.size(); ++list) {
    header.put(static_cast<std::uint32_t>(lists_[list].size()));
    header.put(static_cast<std::uint8_t>(lists_[list].get_key_width()));
    header.put(fixed::encode_scale(max_norms_[list]));
  }
  sink(header.bytes);
  sink(strings_.bytes);
  for (const InvertedList& list : lists_) list.write(sink);
  sink(std::vector<std::uint8_t>(InvertedList::kSlackBytes));
}

void RowStore::read(ByteReader& reader, std::shared_ptr<const void> owner) {
  has_string_ids_ = reader.get<std::uint8_t>() != 0;
  max_id_ = reader.get<std::int64_t>();
  const auto string_bytes = reader.get<std::uint64_t>();
  ByteReader table(reader.take(lists_.size(), 7), "index");
  strings_.bytes = reader.get_array<std::uint8_t>(string_bytes);
  for (std::size_t list = 0; list < lists_.size(); ++list) {
    const std::size_t size = table.get<std::uint32_t>();
    const unsigned key_width = table.get<std::uint8_t>();
    const auto max_norm = table.get<std::uint16_t>();
    size_ += size;
    require_format(size_ <= kMaxRowCount && max_norm <= fixed::kMaxScaleCode &&
                       ((key_width > 0 && key_width <= 56) || key_width == 64),
                   "the index is corrupt: the header of list ", list, " is invalid");
    max_norm_ = std::max(max_norm_, max_norms_[list] = fixed::decode_scale(max_norm));
    lists_[list].refer_to(reader.take(lists_[list].count_stored_bytes(size, key_width)).data(),
                          size, key_width);
  }
  reader.take(InvertedList::kSlackBytes);
  if (has_string_ids_) check_strings();
  if (!owner) {
    for (InvertedList& list : lists_) list.reserve(0, 0);
  }
  mapping_ = std::move(owner);
}

/// Rejects ids that overlap, since removing one would change the other, and counts the gaps.
void RowStore::check_strings() {
  std::vector<bool> is_used(strings_.bytes.size());
  removed_string_bytes_ = is_used.size();
  for (const InvertedList& list : lists_) {
    for (std::size_t row = 0; row < list.size(); ++row) {
      const std::uint64_t key = list.get_key(row);
      for (std::size_t i = key, end = find_string_end(key); i < end; ++i, --removed_string_bytes_) {
        require_format(!is_used[i], "the index is corrupt: two string ids overlap");
        is_used[i] = true;
      }
    }
  }
}

std::size_t RowStore::find_string_end(std::uint64_t key) const {
  const std::string_view id = get_string(key);
  return static_cast<std::size_t>(id.data() -
                                  reinterpret_cast<const char*>(strings_.bytes.data())) +
         id.size();
}

}  // namespace featpress::ivf
