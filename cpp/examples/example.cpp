// Usage: example MODEL DESCRIPTORS.u8bin DIRECTORY
//
// Streams a sketch, fits a codec, codes descriptors with a model that Python trained, and searches
// them. Python reads what it writes to DIRECTORY.
#include <cstdint>
#include <exception>
#include <featpress/featpress.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

namespace fp = featpress;

void write(const std::filesystem::path& path, const std::vector<std::uint8_t>& bytes) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush();
  std::cout << path.string() << ": " << bytes.size() << " bytes\n";
}

void run(const char* model, const char* source, const std::filesystem::path& directory) {
  std::ifstream file(source, std::ios::binary);
  file.exceptions(std::ios::failbit);
  std::uint32_t shape[2];
  file.read(reinterpret_cast<char*>(shape), sizeof shape);
  std::vector<std::uint8_t> values(std::size_t{shape[0]} * shape[1]);
  file.read(reinterpret_cast<char*>(values.data()), std::ssize(values));
  const fp::MatrixView<const std::uint8_t> rows{values.data(), shape[0], shape[1]};

  // The histogram of all byte values in 40 numbers, a row of events at a time.
  fp::HistogramSketch sketch(fp::OrthoProjection(256, 40, /*seed=*/7));
  for (std::size_t i = 0; i < rows.rows; ++i) sketch.add(std::span(rows.row(i), rows.cols));
  write(directory / "sketch.bin", sketch.to_bytes());

  write(directory / "fitted.fpm", fp::DescriptorCodec::fit(rows).to_bytes());

  const auto codec = fp::DescriptorCodec::load(model);
  write(directory / "blob.bin", codec.encode(rows, {.bytes_per_vector = 32}));

  auto index = fp::Index::fit(rows, 32);
  index.add(rows);
  const fp::SearchResult found = index.search(rows.slice(0, 1), 3);
  for (std::size_t i = 0; i < found.distances.size(); ++i)
    std::cout << "near row 0: row " << found.ids.integers[i] << " at " << found.distances[i]
              << '\n';
  index.save(directory / "rows.fpi", /*overwrite=*/true);

  // A detector would give these. With no response, earlier features count as better.
  std::vector<float> xy;
  for (std::size_t i = 0; i < rows.rows; ++i)
    xy.insert(xy.end(), {float(i * 37 % 640), float(i * 11 % 480)});
  const auto sift = fp::DescriptorCodec::load(SIFT_MODEL);
  write(directory / "query.fpq", sift.pack_query({xy.data(), rows.rows, 2}, rows, 1024).bytes);
}

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: example MODEL DESCRIPTORS.u8bin DIRECTORY\n";
    return 2;
  }
  try {
    run(argv[1], argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
