// The lists that an index starts with.
#include <faiss/index_factory.h>

#include <numeric>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

double distance_to_centroids(const faiss::Index& index, const Vectors& points) {
  const faiss::Index& quantizer = *dynamic_cast<const faiss::IndexIVF&>(index).quantizer;
  const std::vector<float> distances = search(quantizer, points, 1).distances.values;
  return std::accumulate(distances.begin(), distances.end(), 0.0);
}

TEST(Training, GivesListsAsTightAsStockOnes) {
  const Data data = mixture(20'000, 32, 5000);
  for (const std::string lists : {"IVF64", "IVF128", "IVF64_HNSW16"}) {
    const IndexPtr ours(faiss_aps::index_factory(32, (lists + ",APS").c_str()));
    const IndexPtr stock(faiss::index_factory(32, (lists + ",Flat").c_str()));
    for (faiss::Index* index : {ours.get(), stock.get()}) index->train(data.base.n(), data.base[0]);
    EXPECT_LT(distance_to_centroids(*ours, data.queries),
              1.01 * distance_to_centroids(*stock, data.queries))
        << lists;
  }
}

TEST(Training, ABulkLoadKeepsItsLists) {
  const Data data = mixture(40'000, 32, 1);
  const IndexPtr index(faiss_aps::index_factory(32, "Maintain,IVF,APS"));
  // At these costs, merges would pay only if each query read a single list.
  maintained(index).set_maintenance_options({.latency = {{{{0, 0.001}, {1000, 1}}, 0.001}}});
  index->add(data.base.n(), data.base[0]);
  const MaintenanceReport totals = maintained(index).totals();
  EXPECT_LT(3 * totals.merges, totals.lists_after + totals.merges);
}

}  // namespace
}  // namespace faiss_aps::test
