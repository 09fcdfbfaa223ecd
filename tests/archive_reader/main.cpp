// Writes an archive's rows, three rows by index, and each image's descriptors to standard output.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

#include "featpress/archive.hpp"

namespace {

template <class T>
void write_values(const std::vector<T>& values) {
  if (!values.empty()) std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

void write_rows(const featpress::ArchiveRows& rows) {
  write_values(std::vector<std::uint64_t>{rows.n_rows, rows.n_features});
  write_values(rows.bytes);
  write_values(rows.to_floats());
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const featpress::Archive archive(argv[1]);
  write_rows(archive.read_rows(0, archive.n_rows(), 2));
  const std::vector<std::int64_t> indices{static_cast<std::int64_t>(archive.n_rows()) - 1, 0, 0};
  write_rows(archive.read_rows(indices));
  for (const auto& name : archive.images()) write_rows(archive.descriptors(name));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
