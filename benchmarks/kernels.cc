// The kernels alone, in cache unless the name says otherwise. The argument is the dimension, unless
// it says otherwise.
#include <benchmark/benchmark.h>

#include <cstring>

#include "cli/evaluation/mixture.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/rotation.h"
#include "faiss_ext/scan/router.h"
#include "faiss_ext/scan/selection.h"
#include "faiss_ext/scan/sketch.h"

namespace {

using namespace faiss_aps;

constexpr size_t kBeyondCache = size_t{512} << 20;

cli::Vectors sample(const benchmark::State& state, size_t rows) {
  return cli::Mixture(state.range(0)).draw(rows, 1);
}

void exact_distance(benchmark::State& state) {
  const cli::Vectors x = sample(state, 2);
  while (state.KeepRunning())
    benchmark::DoNotOptimize(scan::squared_distance(x[0], x[1], x.columns));
}

void rotate(benchmark::State& state) {
  const cli::Vectors x = sample(state, 2);
  const scan::Rotation rotation(x.columns);
  std::vector<float> out(rotation.width());
  while (state.KeepRunning()) rotation.apply(x[0], x[1], 1, out.data());
}

void tabulate(benchmark::State& state) {
  const cli::Vectors x = sample(state, 2);
  scan::SketchQuery query(x.columns);
  while (state.KeepRunning()) benchmark::DoNotOptimize(query.set(x[0], x[1], 1));
}

void scan_1024_sketches(benchmark::State& state) {
  const cli::Vectors x = sample(state, 1024);
  scan::Sketch sketch(x.columns);
  sketch.resize(x.rows);
  for (size_t i = 0; i < x.rows; ++i) sketch.set(i, x[i], 0);
  scan::SketchQuery query(x.columns);
  query.set(x[0], x[1], 1);
  scan::Shortlist out;
  while (state.KeepRunning()) query.scan(sketch, x.rows, {0, 1, 2}, 1, -1e9F, out);
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(sketch.bytes()));
}

// Lists of 512 vectors, met in random order among more than any cache holds.
void scan_from_memory(benchmark::State& state) {
  const cli::Vectors x = sample(state, 512);
  scan::Sketch one(x.columns);
  one.resize(x.rows);
  for (size_t i = 0; i < x.rows; ++i) one.set(i, x[i], 0);
  const std::vector lists(kBeyondCache / one.bytes(), one);
  const std::vector<size_t> order = draw_distinct(lists.size(), lists.size());
  scan::SketchQuery query(x.columns);
  query.set(x[0], x[1], 1);
  scan::Shortlist out;
  while (state.KeepRunning()) {
    for (size_t i = 1; i < order.size(); ++i)
      query.scan(lists[order[i - 1]], x.rows, {0, 1, 2}, 1, -1e9F, out, &lists[order[i]]);
  }
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(lists.size() * one.bytes()));
}

// What one core can read at best, to set beside that.
void read_from_memory(benchmark::State& state) {
  const std::vector<char> bytes(kBeyondCache, 1);
  while (state.KeepRunning()) benchmark::DoNotOptimize(std::memchr(bytes.data(), 0, bytes.size()));
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(bytes.size()));
}

void route_among_1024(benchmark::State& state) {
  const cli::Vectors x = sample(state, 1025);
  const scan::Router router(x[0], 1024, x.columns);
  scan::Router::Scratch scratch;
  while (state.KeepRunning()) benchmark::DoNotOptimize(router.distances(x[1024], scratch));
}

void assign_256_among_1024(benchmark::State& state) {
  const cli::Vectors x = sample(state, 1024 + 256);
  const scan::Router router(x[0], 1024, x.columns);
  scan::Router::Scratch scratch;
  std::vector<int64_t> nearest(256);
  std::vector<float> distances(256);
  while (state.KeepRunning())
    router.assign(256, x[1024], nearest.data(), distances.data(), scratch);
}

// The argument is the number of keys.
void select_32(benchmark::State& state) {
  const cli::Vectors keys = sample(state, 1);
  scan::Selection selection;
  while (state.KeepRunning()) {
    selection.reset(keys.values);
    benchmark::DoNotOptimize(selection.next(32, 1e9F));
  }
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): this is how benchmarks are registered.
BENCHMARK(exact_distance)->Arg(128)->Arg(784);
BENCHMARK(rotate)->Arg(128)->Arg(784);
BENCHMARK(tabulate)->Arg(128)->Arg(784);
BENCHMARK(scan_1024_sketches)->Arg(128)->Arg(384)->Arg(784);
BENCHMARK(scan_from_memory)->Arg(128)->Arg(384)->Arg(784);
BENCHMARK(read_from_memory);
BENCHMARK(route_among_1024)->Arg(128)->Arg(784);
BENCHMARK(assign_256_among_1024)->Arg(128)->Arg(784);
BENCHMARK(select_32)->Arg(1024)->Arg(16384);
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace
