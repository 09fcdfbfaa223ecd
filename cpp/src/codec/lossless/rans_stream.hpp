#pragma once

#include <cstddef>
#include <cstdint>

#include "base/buffer.hpp"
#include "kernels/lossless_rans.hpp"
#include "support/bytes.hpp"

namespace featpress::lossless {

/// Owns the stack that the rANS kernels work on, and serializes it.
class RansStream {
 public:
  /// An empty stream for encoding up to `max_symbol_count` symbols in `lane_count` lanes.
  RansStream(std::size_t lane_count, std::size_t max_symbol_count);
  /// Reads a stream of `lane_count` lanes for decoding.
  RansStream(std::size_t lane_count, ByteReader& reader);
  RansStream(const RansStream&) = delete;
  RansStream& operator=(const RansStream&) = delete;

  void write(ByteWriter& writer) const;
  /// Throws FormatError unless decoding has used every word and restored the initial states.
  void require_end() const;

  kernels::lossless::RansStack stack{};

 private:
  void initialize_stack(std::size_t capacity);

  std::size_t lane_count_;
  Buffer<std::int32_t> words_;
};

}  // namespace featpress::lossless
