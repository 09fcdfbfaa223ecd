// The index file, which docs/formats/vector-index.md defines.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "index/state.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

namespace fs = std::filesystem;

constexpr FrameKind kIndexFrame{"FPIX", 1, "index"};

void check_call(bool succeeded, const fs::path& path) {
  if (!succeeded) throw fs::filesystem_error("index file", path, {errno, std::generic_category()});
}

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

File open_file(const fs::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode));
  check_call(file != nullptr, path);
  return file;
}

std::unique_ptr<Index::State> read_state(ByteReader reader, std::shared_ptr<const void> owner) {
  auto state = std::make_unique<Index::State>(ivf::Model::read(reader));
  state->store.read(reader, std::move(owner));
  reader.require_end();
  if (state->store.size() > 0) state->is_model_final = true;
  return state;
}

}  // namespace

Index Index::from_bytes(std::span<const std::uint8_t> bytes) {
  return Index(read_state(read_frame(kIndexFrame, bytes), nullptr));
}

Index Index::load(const fs::path& path, bool mmap) {
  const File file = open_file(path, "rbe");
  struct stat status{};
  check_call(fstat(fileno(file.get()), &status) == 0, path);
  const auto size = static_cast<std::size_t>(status.st_size);
  require_format(S_ISREG(status.st_mode) && size > 0, "not a featpress index");
  void* const address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  check_call(address != MAP_FAILED, path);
  const std::shared_ptr<void> mapping(address, [size](void* start) { munmap(start, size); });
  auto state =
      read_state(read_frame(kIndexFrame, {static_cast<const std::uint8_t*>(address), size}),
                 mmap ? mapping : nullptr);
  // The checksum touched every page; only those that searches read need to stay resident.
  madvise(address, size, MADV_DONTNEED);
  return Index(std::move(state));
}

void Index::write(const ByteSink& sink) const {
  std::uint32_t crc = 0;
  const ByteSink summing_sink = [&](std::span<const std::uint8_t> bytes) {
    crc = crc32(bytes, crc);
    if (!bytes.empty()) sink(bytes);
  };
  ByteWriter header;
  header.put_array(kIndexFrame.magic.data(), kIndexFrame.magic.size());
  header.put(kIndexFrame.version);
  {
    const auto lock = state_->lock.lock_for_reading();
    state_->model->write(header);
    summing_sink(header.bytes);
    state_->store.write(summing_sink);
  }
  ByteWriter trailer;
  trailer.put(crc);
  sink(trailer.bytes);
}

void Index::save(const fs::path& path, bool overwrite) const {
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::path partial = concat(target.native(), ".", getpid(), "-",
                                  reinterpret_cast<std::uintptr_t>(&target), ".part");
  // A file that replaces another is private until it has that one's permissions.
  const fs::file_status replaced = fs::status(target);
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              fs::exists(replaced) ? 0600 : 0666);
  check_call(descriptor >= 0, path);
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { unlink(partial.c_str()); });
  const File file(fdopen(descriptor, "wb"));
  check_call(file != nullptr, path);
  write([&](std::span<const std::uint8_t> bytes) {
    check_call(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size(), path);
  });
  if (fs::exists(replaced)) fs::permissions(partial, replaced.permissions());
  check_call(std::fflush(file.get()) == 0 && fsync(descriptor) == 0, path);
  if (overwrite) {
    fs::rename(partial, target);
  } else {
    fs::create_hard_link(partial, target);
  }
  check_call(fsync(fileno(open_file(target.parent_path(), "re").get())) == 0, path);
}

}  // namespace featpress
