#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace featpress::archive {

using Bytes = std::vector<std::uint8_t>;
using ByteSpan = std::span<const std::uint8_t>;

/// An existing file, accessed by offset, so that threads and forked processes can share it.
/// Failures throw std::filesystem::filesystem_error.
class File {
 public:
  enum class Access : std::uint8_t { read, read_write };

  File(std::filesystem::path path, Access access);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// The path, for error messages.
  const std::string& name() const { return path_.native(); }
  std::uint64_t get_size() const;

  /// Returns fewer than `size` bytes only at the end of the file.
  Bytes read(std::uint64_t offset, std::size_t size) const;
  void write(std::uint64_t offset, ByteSpan bytes) const;
  void truncate(std::uint64_t size) const;
  /// Returns when everything written is on the storage device.
  void sync() const;

 private:
  /// Repeats call() while a signal interrupts it, and throws if it fails otherwise.
  template <class Call>
  auto call_checked(Call call) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace featpress::archive
