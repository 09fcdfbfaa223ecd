// Little-endian byte streams, and the frame that every stored object shares.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace featpress {

static_assert(std::endian::native == std::endian::little, "featpress needs a little-endian CPU");

/// The CRC-32 of zlib and PNG. Pass an earlier result as `crc` to continue it.
std::uint32_t crc32(std::span<const std::uint8_t> bytes, std::uint32_t crc = 0);

class ByteWriter {
 public:
  template <class T>
  void put(T value) {
    put_array(&value, 1);
  }

  template <class T>
  void put_array(const T* values, std::size_t count) {
    static_assert(std::is_arithmetic_v<T>);
    append(values, count * sizeof(T));
  }

  /// Seven bits a byte, lowest first; the top bit says that more follow.
  void put_varint(std::uint64_t value);

  std::vector<std::uint8_t> bytes;

 private:
  void append(const void* data, std::size_t size);
};

/// Reads what ByteWriter wrote, and throws FormatError instead of passing the end.
class ByteReader {
 public:
  /// `what` names the object in errors, such as "model".
  ByteReader(std::span<const std::uint8_t> bytes, const char* what) : rest_(bytes), what_(what) {}

  template <class T>
  T get() {
    T value;
    std::memcpy(&value, take(1, sizeof(T)).data(), sizeof(T));
    return value;
  }

  /// Checks that the bytes are there before it allocates.
  template <class T>
  std::vector<T> get_array(std::size_t count) {
    const auto bytes = take(count, sizeof(T));
    std::vector<T> values(count);
    if (count) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  std::uint64_t get_varint();

  /// The next count · item_size bytes, not copied.
  std::span<const std::uint8_t> take(std::size_t count, std::size_t item_size = 1);

  std::size_t remaining() const { return rest_.size(); }
  void require_end() const;

 private:
  std::span<const std::uint8_t> rest_;
  const char* what_;
};

/// Names one kind of stored object.
struct FrameKind {
  std::string_view magic;  ///< Four letters.
  std::uint8_t version;    ///< The newest; versions count from 1.
  const char* what;
};

/// Magic, version byte, payload, and the CRC-32 of those three.
std::vector<std::uint8_t> write_frame(const FrameKind& frame_kind, const ByteWriter& payload);

/// Checks the magic, version and checksum, and returns a reader of the payload.
ByteReader read_frame(const FrameKind& frame_kind, std::span<const std::uint8_t> bytes);

}  // namespace featpress
