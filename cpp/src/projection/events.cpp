// An event can go straight into the totals, as in the paper, at the price of a few vectors. When
// events outnumber bins it is cheaper to count them in a table first, and add each bin once.
#include "projection/events.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::projection {
namespace {

constexpr std::size_t kTableBytes = 1 << 20;
// Events are checked and then counted a batch at a time, so that they leave memory only once.
constexpr std::size_t kBatch = 2048;
// Up to this many 32-bit counts stay in the L1 cache, where incrementing them is fastest.
constexpr std::size_t kSmallTableSize = 8192;
// Sums of up to this many signs are exact in float, which takes half the time of double.
constexpr std::size_t kExactFloats = 1 << 24;

template <class Bin>
class Events {
 public:
  Events(const Operators& operators, std::size_t n_features, std::span<const Bin> bins,
         std::span<const double> weights)
      : operators_(operators),
        method_(operators.in<double>()),
        n_features_(n_features),
        bins_(bins),
        weights_(weights) {}

  void check(std::size_t begin, std::size_t end) const {
    if (!integer_calls<Bin>().all_below(bins_.data() + begin, end - begin, n_features_)) {
      for (std::size_t i = begin; i < end; ++i) {
        require(static_cast<std::size_t>(bins_[i]) < n_features_, "bins[", i, "] is ", bins_[i],
                ", outside [0, ", n_features_, ")");
      }
    }
    if (weights_.empty()) return;
    if (!entry_calls<double>().all_finite({weights_.data() + begin, 1, end - begin})) {
      for (std::size_t i = begin; i < end; ++i) {
        require(std::isfinite(weights_[i]), "weights[", i, "] is NaN or infinite");
      }
    }
  }

  /// Adds events that have been checked, at most kBatch of them.
  void add_directly(std::size_t begin, std::size_t end, double* totals) const {
    const std::size_t count = end - begin;
    double ones[kBatch];
    if (weights_.empty()) std::fill_n(ones, count, 1.0);
    const double* values = weights_.empty() ? ones : weights_.data() + begin;
    if constexpr (sizeof(Bin) >= sizeof(std::uint32_t)) {
      method_.add_entries(entries_of(bins_.data() + begin, values, count), totals);
    } else {
      std::uint32_t widened[kBatch];
      std::copy_n(bins_.data() + begin, count, widened);
      method_.add_entries(entries_of(widened, values, count), totals);
    }
  }

  void add_directly(double* totals) const {
    for_batches([&](std::size_t begin, std::size_t end) { add_directly(begin, end, totals); });
  }

  /// Adds unweighted events, at most kExactFloats. Those in signed bins are summed in float.
  void add_signs_directly(double* totals) const {
    float ones[kBatch];
    std::fill_n(ones, std::min(kBatch, bins_.size()), 1.0f);
    sum_in_float(totals, [&](float* sums) {
      for_batches([&](std::size_t begin, std::size_t end) {
        std::uint64_t signed_bins[kBatch];
        std::size_t count = 0;
        for (std::size_t i = begin; i < end; ++i) {
          const auto bin = static_cast<std::uint64_t>(bins_[i]);
          if (bin < operators_.signed_bins) {
            signed_bins[count++] = bin;
          } else {
            const double one = 1;
            method_.add_entries(entries_of(&bin, &one, 1), totals);
          }
        }
        operators_.in<float>().add_entries(entries_of(signed_bins, ones, count), sums);
      });
    });
  }

  /// Counts fewer than 2³² events in `Tables` tables in turn. With one table, a run of events in
  /// the same bin waits on its own stores.
  template <std::size_t Tables>
  void count_small(double* totals) const {
    // The odd gap keeps the counts of one bin out of one cache set.
    std::uint32_t tables[Tables][kSmallTableSize / Tables + 48];
    for (auto& table : tables) std::fill_n(table, n_features_, 0);
    for_batches([&](std::size_t begin, std::size_t end) {
      const Bin* bin = bins_.data() + begin;
      const Bin* const last = bins_.data() + end;
      for (; last - bin >= 8; bin += 8) {
        __builtin_prefetch(bin + kBatch);
#pragma GCC unroll 8
        for (std::size_t i = 0; i < 8; ++i) ++tables[i % Tables][bin[i]];
      }
      for (; bin < last; ++bin) ++tables[0][*bin];
    });
    for (std::size_t table = 1; table < Tables; ++table) {
      for (std::size_t j = 0; j < n_features_; ++j) tables[0][j] += tables[table][j];
    }
    add_counts(0, tables[0], n_features_, totals);
  }

  /// Counts the events in bins [first, first + size). Counts of one byte keep a million bins in the
  /// L2 cache; one that wraps passes its 256 events on to the totals.
  template <bool Whole>
  void count_bytes(std::size_t first, std::size_t size, Buffer<std::uint8_t>& table,
                   double* totals) const {
    table.assign(size + kSpare, 0);
    std::uint64_t wrapped[kBatch];
    double amounts[kBatch];
    std::fill_n(amounts, kBatch, 256.0);
    for_batches([&](std::size_t begin, std::size_t end) {
      std::uint8_t* const counts = table.data();
      const Bin* const bins = bins_.data();
      std::size_t n_wrapped = 0;
      const auto count = [&, first, size](std::size_t i) {
        const std::size_t index = locate<Whole>(bins[i], first, size, i);
        if (++counts[index] == 0) [[unlikely]] {
          wrapped[n_wrapped] = first + index;
          n_wrapped += index < size;
        }
      };
      std::size_t i = begin;
      for (; i + 8 <= end; i += 8) {
        __builtin_prefetch(bins + i + kBatch);
#pragma GCC unroll 8
        for (std::size_t j = 0; j < 8; ++j) count(i + j);
      }
      for (; i < end; ++i) count(i);
      if (n_wrapped) method_.add_entries(entries_of(wrapped, amounts, n_wrapped), totals);
    });
    add_counts(first, table.data(), size, totals);
  }

  template <bool Whole>
  void sum_weights(std::size_t first, std::size_t size, Buffer<double>& table,
                   double* totals) const {
    table.assign(size + kSpare, 0);
    for_batches([&, first, size](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        table[locate<Whole>(bins_[i], first, size, i)] += weights_[i];
      }
    });
    method_.add_run(first, {table.data(), size}, totals);
  }

 private:
  /// Entries past a table's end, which take the events outside its range without a branch.
  static constexpr std::size_t kSpare = 64;

  template <bool Whole>
  static std::size_t locate(std::size_t bin, std::size_t first, std::size_t size, std::size_t i) {
    return Whole ? bin : std::min(bin - first, size + i % kSpare);
  }

  void for_batches(auto body) const {
    for (std::size_t begin = 0; begin < bins_.size(); begin += kBatch) {
      if (begin / kBatch % 32 == 31) poll_interrupt();
      const std::size_t end = std::min(bins_.size(), begin + kBatch);
      check(begin, end);
      body(begin, end);
    }
  }

  /// Calls body(sums) on zeroed float totals, and adds those to `totals`.
  void sum_in_float(double* totals, auto body) const {
    Scratch<float> scratch(operators_.n_totals);
    float* const sums = scratch.data();
    std::fill_n(sums, operators_.n_totals, 0.0f);
    body(sums);
    for (std::size_t i = 0; i < operators_.n_totals; ++i) totals[i] += sums[i];
  }

  template <class Count>
  void add_counts(std::size_t first, const Count* counts, std::size_t size, double* totals) const {
    std::size_t done = 0;
    if (bins_.size() <= kExactFloats && first < operators_.signed_bins) {
      done = std::min(size, operators_.signed_bins - first);
      sum_in_float(totals, [&](float* sums) {
        add_runs(integer_calls<Count>().to_float, first, counts, done, sums);
      });
    }
    add_runs(integer_calls<Count>().to_double, first + done, counts + done, size - done, totals);
  }

  template <class Count, class T>
  void add_runs(auto convert, std::size_t first, const Count* counts, std::size_t size,
                T* totals) const {
    // A run that is shorter than the fold's window would cost as much as a whole one.
    const std::size_t longest = std::max<std::size_t>(2048, operators_.n_totals / 16);
    Scratch<T> run(longest);
    for (std::size_t j = 0; j < size; j += longest) {
      const std::size_t length = std::min(longest, size - j);
      convert(counts + j, length, run.data());
      operators_.in<T>().add_run(first + j, {run.data(), length}, totals);
    }
  }

  const Operators& operators_;
  const Operator<double>& method_;
  std::size_t n_features_;
  std::span<const Bin> bins_;
  std::span<const double> weights_;
};

}  // namespace

template <class Bin>
void add_events(const Operators& operators, std::size_t n_features, std::span<const Bin> bins,
                std::span<const double> weights, double* totals) {
  require(weights.empty() || weights.size() == bins.size(),
          "weights must have one value for each of ", bins.size(), " bins, got ", weights.size());
  const Events<Bin> events(operators, n_features, bins, weights);
  const std::size_t table_size = weights.empty() ? kTableBytes : kTableBytes / sizeof(double);
  const std::size_t tables = ceil_div(n_features, table_size);
  const auto count = static_cast<double>(bins.size());
  // In the units of Costs, whose vectors hold twice as many floats as these doubles.
  const bool in_float = weights.empty() && operators.signed_bins && bins.size() <= kExactFloats;
  const double bin_cycles = operators.costs.bin / (in_float ? 2 : 1);
  const double table_cycles = (tables > 1 ? 2.0 : 0.6) * static_cast<double>(tables) * count +
                              (bin_cycles + 0.1) * static_cast<double>(n_features) + 200;
  const bool direct = operators.costs.entry / (in_float ? 2 : 1) * count <= table_cycles;
  // Fewer events than this do not repay clearing and adding separate totals.
  if (direct && bins.size() <= std::max(in_float ? 0 : kBatch, operators.n_totals / 16)) {
    events.check(0, bins.size());
    for (std::size_t begin = 0; begin < bins.size(); begin += kBatch) {
      events.add_directly(begin, std::min(bins.size(), begin + kBatch), totals);
    }
    return;
  }

  // A long call may yet be rejected or interrupted, so it works on totals of its own.
  Scratch<double> scratch(operators.n_totals);
  double* const added = scratch.data();
  std::fill_n(added, operators.n_totals, 0.0);
  Buffer<std::uint8_t> counts;
  Buffer<double> sums;
  const bool fits_uint32 = weights.empty() && bins.size() <= UINT32_MAX;
  if (direct && in_float) {
    events.add_signs_directly(added);
  } else if (direct) {
    events.add_directly(added);
  } else if (fits_uint32 && n_features <= kSmallTableSize / 4 && bins.size() > 8 * n_features) {
    events.template count_small<4>(added);
  } else if (fits_uint32 && n_features <= kSmallTableSize) {
    events.template count_small<1>(added);
  } else if (tables == 1 && weights.empty()) {
    events.template count_bytes<true>(0, n_features, counts, added);
  } else if (tables == 1) {
    events.template sum_weights<true>(0, n_features, sums, added);
  } else {
    for (std::size_t first = 0; first < n_features; first += table_size) {
      const std::size_t size = std::min(table_size, n_features - first);
      if (weights.empty()) {
        events.template count_bytes<false>(first, size, counts, added);
      } else {
        events.template sum_weights<false>(first, size, sums, added);
      }
    }
  }
  for (std::size_t i = 0; i < operators.n_totals; ++i) totals[i] += added[i];
}

template void add_events(const Operators&, std::size_t, std::span<const std::uint8_t>,
                         std::span<const double>, double*);
template void add_events(const Operators&, std::size_t, std::span<const std::uint16_t>,
                         std::span<const double>, double*);
template void add_events(const Operators&, std::size_t, std::span<const std::uint32_t>,
                         std::span<const double>, double*);
template void add_events(const Operators&, std::size_t, std::span<const std::uint64_t>,
                         std::span<const double>, double*);
template void add_events(const Operators&, std::size_t, std::span<const std::int32_t>,
                         std::span<const double>, double*);
template void add_events(const Operators&, std::size_t, std::span<const std::int64_t>,
                         std::span<const double>, double*);

}  // namespace featpress::projection
