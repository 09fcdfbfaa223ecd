// Every public feature at a tiny, a usual and a ten-times-usual size, on one thread.
// bench/test_scaling.py times the same work through Python and the command.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <featpress/featpress.hpp>
#include <filesystem>
#include <functional>
#include <memory>
#include <numeric>

#include "base/random.hpp"

namespace {

namespace fp = featpress;
using Bytes = fp::MatrixView<const std::uint8_t>;
using Call = std::function<void()>;

constexpr std::size_t kWidth = 96, kBins = 3001, kComponents = 211, kCodeSize = 24;

/// Neighbouring values are alike, as in descriptors and pictures. The view lives for good.
Bytes smooth_bytes(std::size_t rows, std::size_t cols) {
  static const std::vector<std::uint8_t> values = [] {
    std::vector<std::uint8_t> made(1 << 26);
    double value = 0;
    for (std::size_t i = 0; i < made.size(); ++i) {
      value = 0.8 * value + 70 * (fp::Random(0).uniform(i) - 0.5);
      made[i] = static_cast<std::uint8_t>(std::clamp(value + 60, 0.0, 255.0));
    }
    return made;
  }();
  return {values.data(), rows, cols};
}

/// Rows like those of smooth_bytes(), and not among those that a benchmark stores.
Bytes get_queries(std::size_t count) {
  return smooth_bytes(300'000 + count, kWidth).slice(300'000, 300'000 + count);
}

std::vector<float> floats(std::size_t count) {
  const Bytes bytes = smooth_bytes(1, count);
  return {bytes.data, bytes.data + count};
}

std::vector<std::int64_t> bins(std::size_t count, std::size_t bound) {
  std::vector<std::int64_t> made(count);
  for (std::size_t i = 0; i < count; ++i)
    made[i] = static_cast<std::int64_t>(fp::Random(1).below(i, bound));
  return made;
}

const fp::DescriptorCodec& codec() {
  static const auto fitted = fp::DescriptorCodec::fit(smooth_bytes(30'000, kWidth));
  return fitted;
}

Call dense(std::size_t n, fp::ProjectionMethod method, bool adjoint) {
  return [=, p = fp::OrthoProjection(kBins, kComponents, 0, method), x = floats(n * kBins),
          y = floats(n * kComponents)]() mutable {
    const fp::MatrixView<float> wide{x.data(), n, kBins}, narrow{y.data(), n, kComponents};
    adjoint ? p.adjoint(narrow, wide) : p.transform(wide, narrow);
  };
}

struct SparseMatrix {
  static constexpr std::size_t kFeatureCount = 500'009, kNonzeroCount = 37;

  explicit SparseMatrix(std::size_t n)
      : values(floats(kNonzeroCount * n)), columns(bins(kNonzeroCount * n, kFeatureCount)) {
    for (std::size_t i = 0; i <= n; ++i)
      starts.push_back(static_cast<std::int64_t>(kNonzeroCount * i));
  }
  fp::SparseRows<float, std::int64_t> get_rows() const {
    return {{values, columns, starts}, kFeatureCount};
  }

  std::vector<float> values;
  std::vector<std::int64_t> columns, starts;
};

Call sparse(std::size_t n) {
  return [=, p = fp::OrthoProjection(SparseMatrix::kFeatureCount, kComponents), x = SparseMatrix(n),
          y = floats(n * kComponents)]() mutable {
    p.transform(x.get_rows().view, {y.data(), n, kComponents});
  };
}

Call sketch(std::size_t n) {
  return [p = fp::OrthoProjection(kBins, kComponents), events = bins(n, kBins),
          y = std::vector<double>(kComponents)]() mutable {
    fp::HistogramSketch totals(p);
    totals.add(events);
    totals.value(y);
  };
}

Call lbp(std::size_t n) {
  const fp::LBP patterns({.points = 12,
                          .radius = 1.5,
                          .mapping = fp::LbpMapping::nri_uniform,
                          .grid_rows = 3,
                          .grid_cols = 3});
  return [=, p = fp::OrthoProjection(patterns.n_features(), kComponents),
          images = std::vector<fp::Image>(n, smooth_bytes(150, 201)),
          y = floats(n * kComponents)]() mutable {
    patterns.project(images, p, {y.data(), n, kComponents});
  };
}

Call words(std::size_t n) {
  return [=, vocabulary = fp::VisualWords::fit(smooth_bytes(3000, kWidth), 300),
          p = fp::OrthoProjection(300, kComponents),
          y = floats(kComponents)]() mutable { vocabulary.project(smooth_bytes(n, kWidth), p, y); };
}

Call local_transforms(std::size_t n) {
  const auto tree = fp::PartitionTree::fit(smooth_bytes(30'000, kWidth), 5);
  std::vector<std::int32_t> nodes(tree.n_leaves());
  std::iota(nodes.begin(), nodes.end(), tree.leaf_node(0));
  return [=, local = fp::LocalTransforms(tree, nodes), ids = std::vector<std::int32_t>(n),
          z = floats(n * 11)]() mutable {
    local.transform(smooth_bytes(n, kWidth), ids, {z.data(), n, 11});
  };
}

Call decode(std::size_t n) {
  return [=, blob = codec().encode(smooth_bytes(n, kWidth), {.bytes_per_vector = kCodeSize}),
          rows = floats(n * kWidth)]() mutable { codec().decode(blob, {rows.data(), n, kWidth}); };
}

Call pack(std::size_t n) {
  return [=, &model = codec(), keypoints = floats(4 * n)] {
    model.pack_query({keypoints.data(), n, 4}, smooth_bytes(n, kWidth), 3000);
  };
}

fp::Quantizer fit_quantizer(std::size_t n = 30'000) {
  return fp::Quantizer::fit(smooth_bytes(n, kWidth), kCodeSize);
}

std::vector<std::uint8_t> encode_rows(const fp::Quantizer& quantizer, const fp::InputRows& rows) {
  std::vector<std::uint8_t> codes(fp::count_rows(rows) * kCodeSize);
  quantizer.encode(rows, {codes.data(), fp::count_rows(rows), kCodeSize});
  return codes;
}

Call prepare_quantizer_decode(std::size_t n) {
  const fp::Quantizer quantizer = fit_quantizer();
  return [=, codes = encode_rows(quantizer, smooth_bytes(n, kWidth)),
          rows = floats(n * kWidth)]() mutable {
    quantizer.decode({codes.data(), n, kCodeSize}, {rows.data(), n, kWidth});
  };
}

Call prepare_quantizer_distances(std::size_t n) {
  const fp::Quantizer quantizer = fit_quantizer();
  return [=, codes = encode_rows(quantizer, smooth_bytes(n, kWidth)),
          out = std::vector<double>(n)]() mutable {
    quantizer.compute_distances(get_queries(1), {codes.data(), n, kCodeSize}, fp::Metric::l2,
                                {out.data(), 1, n});
  };
}

std::shared_ptr<fp::Index> build_index(std::size_t n) {
  auto index = std::make_shared<fp::Index>(fp::Index::fit(smooth_bytes(n, kWidth), kCodeSize));
  index->add(smooth_bytes(n, kWidth));
  return index;
}

Call prepare_index_filter(std::size_t n) {
  std::vector<std::int64_t> ids;
  for (std::size_t id = 0; id < n; id += 10) ids.push_back(static_cast<std::int64_t>(id));
  return [ids, index = build_index(n)] {
    index->search(get_queries(1), 10, {.n_probe = 8, .allowed_ids = ids});
  };
}

Call prepare_index_load(std::size_t n) {
  const auto path = std::filesystem::temp_directory_path() / "featpress-microbenchmark.fpi";
  build_index(n)->save(path, true);
  return [path] { fp::Index::load(path); };
}

void add(const char* name, std::int64_t tiny, std::int64_t usual,
         const std::function<Call(std::size_t)>& prepare) {
  const auto run = [prepare](benchmark::State& state) {
    const Call call = prepare(static_cast<std::size_t>(state.range()));
    call();
    for (auto _ : state) call();
    state.SetItemsProcessed(static_cast<std::int64_t>(state.iterations()) * state.range());
  };
  benchmark::RegisterBenchmark(name, run)
      ->Arg(tiny)
      ->Arg(usual)
      ->Arg(10 * usual)
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) {
  using enum fp::ProjectionMethod;
  add("fast", 1, 1000, [](std::size_t n) { return dense(n, fast, false); });
  add("haar", 1, 1000, [](std::size_t n) { return dense(n, haar, false); });
  add("adjoint", 1, 1000, [](std::size_t n) { return dense(n, fast, true); });
  add("sparse", 1, 5000, sparse);
  add("sketch", 10, 300'000, sketch);
  add("lbp", 1, 20, lbp);
  add("words", 10, 3000, words);
  add("words_fit", 300, 5000,
      [](std::size_t n) { return [n] { fp::VisualWords::fit(smooth_bytes(n, kWidth), 100); }; });
  add("tree_fit", 300, 20'000,
      [](std::size_t n) { return [n] { fp::PartitionTree::fit(smooth_bytes(n, kWidth), 5); }; });
  add("local_transforms", 10, 20'000, local_transforms);
  add("codec_fit", 300, 10'000,
      [](std::size_t n) { return [n] { fp::DescriptorCodec::fit(smooth_bytes(n, kWidth)); }; });
  add("encode", 10, 20'000, [](std::size_t n) {
    return [n] { codec().encode(smooth_bytes(n, kWidth), {.bytes_per_vector = kCodeSize}); };
  });
  add("decode", 10, 20'000, decode);
  add("pack", 10, 1500, pack);
  add("match", 10, 1500,
      [](std::size_t n) { return [n] { fp::match(smooth_bytes(n, kWidth), get_queries(1500)); }; });
  add("quantizer_fit", 300, 10'000, [](std::size_t n) { return [n] { fit_quantizer(n); }; });
  add("quantizer_encode", 1, 10'000, [](std::size_t n) {
    return [n, quantizer = fit_quantizer()] { encode_rows(quantizer, smooth_bytes(n, kWidth)); };
  });
  add("quantizer_decode", 1, 10'000, prepare_quantizer_decode);
  add("quantizer_distances", 10, 10'000, prepare_quantizer_distances);
  add("untrained_encode", 1, 10'000, [](std::size_t n) {
    return [n, quantizer = fp::Quantizer(kWidth, kCodeSize), x = floats(n * kWidth)] {
      encode_rows(quantizer, fp::MatrixView<const float>{x.data(), n, kWidth});
    };
  });
  add("sparse_encode", 1, 5000, [](std::size_t n) {
    return [quantizer = fp::Quantizer(SparseMatrix::kFeatureCount, kCodeSize),
            x = SparseMatrix(n)] { encode_rows(quantizer, x.get_rows()); };
  });
  add("index_build", 300, 20'000, [](std::size_t n) { return [n] { build_index(n); }; });
  add("index_search", 300, 20'000, [](std::size_t n) {
    return [index = build_index(n)] { index->search(get_queries(100), 10, {.n_probe = 8}); };
  });
  add("index_filter", 300, 20'000, prepare_index_filter);
  add("index_replace", 300, 20'000, [](std::size_t n) {
    return [index = build_index(n), ids = std::vector{static_cast<std::int64_t>(n / 2)}] {
      index->add(get_queries(1), ids);
    };
  });
  add("index_load", 300, 20'000, prepare_index_load);
  // C++ cannot write an archive, so bench/test_scaling.py provides one of each size.
  if (std::filesystem::exists("in.fpz")) {
    add("lossless_read", 10, 20'000,
        [](std::size_t n) { return [n] { fp::Archive("in.fpz").read_rows(0, n); }; });
    add("archive_rows", 10, 20'000, [](std::size_t n) {
      return
          [archive = fp::Archive("in.fpz"), indices = bins(10, n)] { archive.read_rows(indices); };
    });
  }
  benchmark::AddCustomContext("featpress kernels", std::string(fp::instruction_set()));
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
