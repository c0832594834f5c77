/* cc -std=c99 search.c $(pkg-config --cflags --libs faiss_aps) */
#include <faiss_aps/faiss_aps_c.h>
#include <stdio.h>
#include <stdlib.h>

enum { D = 16, N = 5000, K = 5 };

int main(void) {
  static float vectors[N * D];
  /* NOLINTNEXTLINE(misc-predictable-rand): any numbers will do */
  for (int i = 0; i < N * D; ++i) vectors[i] = (float)rand() / (float)RAND_MAX;

  FaissApsCall call = {0}; /* receives the message if a call fails */
  FaissApsIndex* index = NULL;
  float distances[K];
  int64_t labels[K];
  if (faiss_aps_index_factory(&index, D, "Maintain,IVF,APS0.9", FAISS_APS_METRIC_L2, &call) ||
      faiss_aps_add(index, N, vectors, &call) ||
      faiss_aps_search(index, 1, &vectors[42 * D], K, distances, labels, &call)) {
    fprintf(stderr, "%s\n", call.message);
    faiss_aps_free(index);
    return 1;
  }
  for (int i = 0; i < K; ++i) printf("id %lld at %.3f\n", (long long)labels[i], distances[i]);
  faiss_aps_free(index);
  return labels[0] == 42 ? 0 : 1;
}
