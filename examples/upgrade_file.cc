// Gives a recall target to an index that stock FAISS built and saved, with no retraining.
#include <faiss/index_factory.h>
#include <faiss/utils/random.h>
#include <faiss_aps/faiss_aps.h>

#include <cstdio>
#include <memory>
#include <vector>

int main() {
  const faiss::idx_t d = 32;
  const faiss::idx_t n = 20'000;
  const char* path = "upgrade_file.index";
  std::vector<float> data(n * d);
  faiss::rand_smooth_vectors(n, d, data.data(), 1);
  const std::unique_ptr<faiss::Index> stock(faiss::index_factory(d, "IVF128,Flat"));
  stock->train(n, data.data());
  stock->add(n, data.data());
  faiss::write_index(stock.get(), path);

  const std::unique_ptr<faiss::Index> index(faiss_aps::upgrade(faiss_aps::read_index(path)));
  faiss_aps::set_recall_target(index.get(), 0.9F);
  faiss_aps::write_index(index.get(), path);

  // One query with a target of its own, and an account of its work.
  faiss_aps::QueryStats stats;
  faiss_aps::SearchParametersAPS params;
  params.recall_target = 0.99F;
  params.stats = &stats;
  std::vector<float> distances(10);
  std::vector<faiss::idx_t> labels(10);
  index->search(1, data.data(), 10, distances.data(), labels.data(), &params);
  std::printf("%zu lists, %zu vectors read, %zu exact distances, estimated recall %.3f\n",
              stats.lists, stats.vectors_read, stats.reranked, stats.estimated_recall);
  std::remove(path);
  return labels[0] == 0 ? 0 : 1;
}
