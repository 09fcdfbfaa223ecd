// Answers check.py's questions with numbers, on a build that has no Python.
#include <algorithm>
#include <cmath>
#include <featpress/featpress.hpp>
#include <fstream>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>

namespace fp = featpress;

template <class T>
T next() {
  T value;
  std::cin >> value;
  return value;
}

std::vector<std::uint8_t> next_file() {
  std::ifstream file(next<std::string>(), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void answer(const auto& values) {
  for (const auto value : values) std::cout << +value << ' ';
  std::cout << '\n';
}

void project() {
  const auto n = next<std::size_t>(), m = next<std::size_t>(), seed = next<std::size_t>();
  const fp::OrthoProjection projection(
      n, m, seed,
      next<std::string>() == "haar" ? fp::ProjectionMethod::haar : fp::ProjectionMethod::fast);
  std::vector<double> values, y(m);
  std::vector<std::int64_t> columns;
  for (std::size_t i = 0; i < 1000; ++i) {
    values.push_back(std::sin(static_cast<double>(i * i)));
    columns.push_back(static_cast<std::int64_t>((n - 1) * i / 999));
  }
  const std::int64_t starts[] = {0, 1000};
  projection.transform(fp::SparseView<double, std::int64_t>{values, columns, starts},
                       {y.data(), 1, m});
  answer(y);
}

std::vector<float> decode(const fp::DescriptorCodec& codec, const std::vector<std::uint8_t>& blob) {
  std::vector<float> rows(codec.count(blob) * codec.n_features());
  codec.decode(blob, {rows.data(), codec.count(blob), codec.n_features()});
  return rows;
}

void decode_codes() {
  const auto quantizer = fp::Quantizer::from_bytes(next_file());
  const auto codes = next_file();
  const std::size_t size = quantizer.bytes_per_vector(), row_count = codes.size() / size;
  std::vector<float> rows(row_count * quantizer.n_features());
  quantizer.decode({codes.data(), row_count, size},
                   {rows.data(), row_count, quantizer.n_features()});
  answer(rows);
}

/// Every row of an index, by ascending id.
void reconstruct_index() {
  const auto index = fp::Index::from_bytes(next_file());
  fp::IdList ids = index.list_ids();
  std::ranges::sort(ids.integers);
  std::ranges::sort(ids.strings);
  std::vector<float> rows(index.size() * index.n_features());
  index.reconstruct(ids.view(), {rows.data(), index.size(), index.n_features()});
  answer(rows);
}

void read_archive() {
  const fp::Archive archive(next<std::string>());
  answer(archive.read_rows(0, archive.n_rows()).to_floats());
}

/// Fits, encodes and decodes these values, finds each one's nearest row exactly and in an index,
/// and takes their LBP.
void exercise() {
  const auto bytes = next_file();
  const fp::MatrixView<const std::uint8_t> rows{bytes.data(), bytes.size() / 40, 40};
  const auto codec = fp::DescriptorCodec::fit(rows, {}, 2);
  const auto decoded = decode(codec, codec.encode(rows, {.step = 4}));
  answer(decoded);
  std::vector<std::int64_t> nearest(rows.rows);
  fp::VisualWords({decoded.data(), rows.rows, 40}).assign(rows, nearest);
  answer(nearest);
  auto index = fp::Index::fit(rows, 20);
  index.add(rows);
  answer(index.search(rows, 1).ids.integers);
  for (const double radius : {1, 2}) {
    const fp::LBP lbp({.radius = radius});
    const fp::Image image = rows;
    std::vector<std::int64_t> counts(256);
    lbp.histogram({&image, 1}, fp::MatrixView<std::int64_t>{counts.data(), 1, 256});
    answer(counts);
  }
}

int main() {
  std::cout.precision(17);
  std::cout << fp::instruction_set() << '\n';
  for (std::string question; std::cin >> question;) {
    if (question == "project") project();
    if (question == "exercise") exercise();
    if (question == "codes") decode_codes();
    if (question == "index") reconstruct_index();
    if (question == "archive") read_archive();
    if (question == "unpack")
      answer(fp::DescriptorCodec::load(SIFT_MODEL).unpack_query(next_file()).descriptors);
    if (question == "decode") {
      const auto codec = fp::DescriptorCodec::from_bytes(next_file());
      answer(decode(codec, next_file()));
    }
  }
}
