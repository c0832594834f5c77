// Ranks lists by a geometry of one's own. That changes the work, and the recall target still holds.
#include <faiss/IndexFlat.h>
#include <faiss/utils/random.h>
#include <faiss_aps/faiss_aps.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <vector>

namespace {

// Takes each list for a solid ball, and cuts the query's ball where that one begins.
struct TouchingBalls : faiss_aps::CapGeometry {
  std::string name() const override { return "touching-balls"; }

  void offsets(const faiss_aps::Ball& ball, std::span<const faiss_aps::Cell> cells,
               std::span<float> out) const override {
    for (size_t j = 0; j < cells.size(); ++j) {
      out[j] =
          (std::sqrt(cells[j].distance2) - std::sqrt(cells[j].radius2)) / std::sqrt(ball.radius2);
    }
  }
};

}  // namespace

int main() {
  const faiss::idx_t d = 32;
  const faiss::idx_t n = 20'000;
  const faiss::idx_t nq = 500;
  std::vector<float> data((n + nq) * d);
  faiss::rand_smooth_vectors(n + nq, d, data.data(), 1);

  faiss::IndexFlatL2 quantizer(d);
  faiss_aps::IndexIVFFlatAPS index(&quantizer, d, 128);
  index.set_probe_options({.geometry = std::make_shared<TouchingBalls>()});
  index.train(n, data.data());
  index.add(n, data.data());

  std::vector<faiss::idx_t> labels(nq * 10);
  index.assign(nq, &data[n * d], labels.data(), 10);
  const faiss_aps::Statistics stats = index.statistics();
  std::printf("%.1f lists per query; audited recall between %.2f and %.2f\n", stats.lists_per_query,
              stats.audited.low, stats.audited.high);
  return stats.audited.high >= index.recall_target ? 0 : 1;
}
