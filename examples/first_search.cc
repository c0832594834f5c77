// Builds an index, names a recall target, and checks it against an exact search.
#include <faiss/IndexFlat.h>
#include <faiss/utils/random.h>
#include <faiss/utils/utils.h>
#include <faiss_aps/faiss_aps.h>

#include <cstdio>
#include <memory>
#include <vector>

int main() {
  const faiss::idx_t d = 32;
  const faiss::idx_t n = 20'000;
  const faiss::idx_t nq = 500;
  const faiss::idx_t k = 10;
  std::vector<float> data((n + nq) * d);
  faiss::rand_smooth_vectors(n + nq, d, data.data(), 1);
  const float* queries = &data[n * d];

  const std::unique_ptr<faiss::Index> index(faiss_aps::index_factory(d, "IVF128,APS0.9"));
  index->train(n, data.data());
  index->add(n, data.data());

  std::vector<float> distances(nq * k);
  std::vector<faiss::idx_t> labels(nq * k);
  index->search(nq, queries, k, distances.data(), labels.data());

  faiss::IndexFlatL2 exact(d);
  exact.add(n, data.data());
  std::vector<faiss::idx_t> truth(nq * k);
  exact.assign(nq, queries, truth.data(), k);
  size_t found = 0;
  for (faiss::idx_t q = 0; q < nq; ++q)
    found += faiss::ranklist_intersection_size(k, &truth[q * k], k, &labels[q * k]);
  const double recall = static_cast<double>(found) / (nq * k);

  const faiss_aps::Statistics stats = faiss_aps::statistics(index.get());
  std::printf("target %.2f, recall %.3f, %.1f lists per query\n", stats.recall_target, recall,
              stats.lists_per_query);
  return recall > 0.88 ? 0 : 1;
}
