#include "archive/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace featpress::archive {

template <class Call>
auto File::call_checked(Call call) const {
  for (;;) {
    if (const auto result = call(); result >= 0) return result;
    if (const int code = errno; code != EINTR) {
      throw std::filesystem::filesystem_error("cannot access the archive", path_,
                                              {code, std::generic_category()});
    }
  }
}

File::File(std::filesystem::path path, Access access) : path_(std::move(path)) {
  const int flags = (access == Access::read ? O_RDONLY : O_RDWR) | O_CLOEXEC;
  descriptor_ = call_checked([&] { return ::open(path_.c_str(), flags); });
}

File::~File() { ::close(descriptor_); }

std::uint64_t File::get_size() const {
  struct stat status{};
  call_checked([&] { return ::fstat(descriptor_, &status); });
  return static_cast<std::uint64_t>(status.st_size);
}

Bytes File::read(std::uint64_t offset, std::size_t size) const {
  Bytes bytes(size);
  for (std::size_t done = 0; done < bytes.size();) {
    const auto count = call_checked([&] {
      return ::pread(descriptor_, &bytes[done], size - done, static_cast<off_t>(offset + done));
    });
    done += static_cast<std::size_t>(count);
    if (count == 0) bytes.resize(done);
  }
  return bytes;
}

void File::write(std::uint64_t offset, ByteSpan bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    done += static_cast<std::size_t>(call_checked([&] {
      return ::pwrite(descriptor_, &bytes[done], bytes.size() - done,
                      static_cast<off_t>(offset + done));
    }));
  }
}

void File::truncate(std::uint64_t size) const {
  call_checked([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); });
}

void File::sync() const {
  call_checked([&] { return ::fsync(descriptor_); });
}

}  // namespace featpress::archive
