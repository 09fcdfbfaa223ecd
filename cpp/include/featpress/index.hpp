// Approximate nearest-neighbor search over fixed-size codes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "featpress/input_rows.hpp"
#include "featpress/neighbors.hpp"

namespace featpress {

/// Ids that the caller owns. All ids of one index have the same type.
using Ids = std::variant<std::span<const std::int64_t>, std::span<const std::string>>;

/// Ids that an index returns, in the member for its type.
struct IdList {
  std::vector<std::int64_t> integers;
  std::vector<std::string> strings;
  bool are_strings = false;

  Ids view() const { return are_strings ? Ids(strings) : Ids(integers); }
};

/// Receives consecutive pieces of a file.
using ByteSink = std::function<void(std::span<const std::uint8_t>)>;

struct IndexFitOptions {
  Metric metric = Metric::l2;
  std::size_t n_lists = 0;             ///< 0 follows expected_row_count.
  std::size_t expected_row_count = 0;  ///< The size to plan for; 0 is the number of training rows.
  std::uint64_t seed = 0;
};

struct SearchOptions {
  /// The lists to scan; 0 is the calibrated default. More are scanned if these hold too few rows.
  std::size_t n_probe = 0;
  std::optional<Ids> allowed_ids = {};  ///< Only these rows are returned. Unknown ids are ignored.
};

/// The neighbors of query i are entries starts[i] to starts[i + 1], best first. Distances mean what
/// Metric says, and are estimated from the codes.
struct SearchResult {
  std::vector<std::size_t> starts;
  std::vector<double> distances;
  IdList ids;
};

/// Inverted lists of fixed-size codes. A search scans the leading bits of the codes in the nearest
/// lists, and decodes a shortlist in full. No raw row is kept.
///
/// Any number of threads may search while others add or remove: each call sees the index as it was
/// before or after each change. A change that throws changes nothing. NaN and infinity throw
/// std::invalid_argument, and corrupt files FormatError.
class Index {
 public:
  /// An empty index that needs no training, and scans all its rows. `bytes_per_vector` is the whole
  /// code, at least 3.
  Index(std::size_t n_features, std::size_t bytes_per_vector, Metric metric = Metric::l2,
        std::uint64_t seed = 0);

  /// An empty index with lists and transforms learned from a sample of `rows`.
  static Index fit(const InputRows& rows, std::size_t bytes_per_vector,
                   const IndexFitOptions& options = {}, unsigned threads = 1);
  /// The most rows that fit() samples for an index of this shape.
  static std::size_t count_training_rows(std::size_t n_features, std::size_t bytes_per_vector,
                                         const IndexFitOptions& options);

  /// With `mmap`, codes and integer ids stay in the file, which must not change meanwhile; a list
  /// is copied to memory when it is first changed.
  static Index load(const std::filesystem::path& path, bool mmap = false);
  static Index from_bytes(std::span<const std::uint8_t> bytes);

  Index(Index&&) noexcept;
  Index& operator=(Index&&) noexcept;
  ~Index();

  /// An empty index with the same model, whose rows can later be merged into this one.
  Index clone_empty() const;

  std::size_t n_features() const;
  std::size_t bytes_per_vector() const;
  Metric metric() const;
  std::size_t n_lists() const;
  std::size_t n_transforms() const;
  /// The default of SearchOptions::n_probe for 10 neighbors.
  std::size_t n_probe() const;
  std::size_t size() const;
  /// The memory that codes, ids and the model take, mapped or not.
  std::size_t nbytes() const;
  /// The ids of all rows, in no particular order.
  IdList list_ids() const;

  /// Adds `rows`, one per id. A known id is replaced. Without ids, the rows are numbered on from
  /// the highest id that was ever added, or from 0.
  void add(const InputRows& rows, const std::optional<Ids>& ids = {}, unsigned threads = 1);
  /// Returns the number of rows removed. Unknown ids are ignored.
  std::size_t remove(const Ids& ids);
  /// Adds the rows of an index with the same model. Throws if both have an id, unless `replace`.
  void merge(const Index& other, bool replace = false);

  /// Finds min(k, eligible rows) neighbors for each query.
  SearchResult search(const InputRows& queries, std::size_t k = 10,
                      const SearchOptions& options = {}, unsigned threads = 1) const;
  /// Finds the rows at a squared distance of at most `radius`, or a similarity of at least that.
  SearchResult range_search(const InputRows& queries, double radius,
                            const SearchOptions& options = {}, unsigned threads = 1) const;

  /// Decodes rows to `out`, (ids, n_features); a cosine index stores them normalized. Throws
  /// std::out_of_range on an unknown id.
  void reconstruct(const Ids& ids, MatrixView<float> out, unsigned threads = 1) const;

  /// Passes the bytes of an index file to `sink`, which must not use this index.
  void write(const ByteSink& sink) const;
  /// Writes an index file, whole or not at all. Throws if `path` exists, unless `overwrite`.
  void save(const std::filesystem::path& path, bool overwrite = false) const;

  struct State;

 private:
  explicit Index(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace featpress
