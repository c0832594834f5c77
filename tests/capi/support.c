#include "support.h"

#include <stdlib.h>
#include <string.h>

float base[ROWS][D];
int64_t ids[ROWS];
float queries[QUERIES][D];
FaissApsCall call;

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast message: %s\n", file, line, condition, call.message);
  exit(1);
}

int message_has(const char* words) { return strstr(call.message, words) != NULL; }

static float uniform(void) {
  static uint64_t state = 1;
  state = state * UINT64_C(6364136223846793005) + 1; /* Knuth's multiplier */
  return (float)(state >> 40) / (float)(1 << 24);
}

void make_data(void) {
  for (int j = 0; j < D; ++j) {
    const float spread = 4.0F / (float)(j + 4);
    for (int i = 0; i < ROWS; ++i) base[i][j] = spread * uniform();
    for (int i = 0; i < QUERIES; ++i) queries[i][j] = spread * uniform();
  }
  for (int i = 0; i < ROWS; ++i) ids[i] = FIRST_ID + i;
}

FaissApsIndex* filled(const char* description) {
  FaissApsIndex* index = NULL;
  OK(faiss_aps_index_factory(&index, D, description, FAISS_APS_METRIC_L2, &call));
  OK(faiss_aps_train(index, ROWS, (const float*)base, &call));
  OK(faiss_aps_add_with_ids(index, ROWS, (const float*)base, ids, &call));
  return index;
}

float distance(const float* a, const float* b) {
  float sum = 0;
  for (int j = 0; j < D; ++j) sum += (a[j] - b[j]) * (a[j] - b[j]);
  return sum;
}

static int is_among_nearest(const float* exact, int64_t row) {
  int nearer = 0;
  for (int i = 0; i < ROWS; ++i) nearer += exact[i] < exact[row];
  return nearer < K;
}

double recall(const FaissApsIndex* index, const FaissApsParameters* parameters,
              FaissApsFilterCallback passes) {
  static float distances[QUERIES * K];
  static int64_t labels[QUERIES * K];
  static float exact[ROWS];
  int found = 0;
  OK(faiss_aps_search_with_params(index, QUERIES, (const float*)queries, K, parameters, distances,
                                  labels, &call));
  for (int q = 0; q < QUERIES; ++q) {
    for (int i = 0; i < ROWS; ++i)
      exact[i] = !passes || passes(NULL, ids[i]) ? distance(queries[q], base[i]) : 1e30F;
    for (int i = q * K; i < (q + 1) * K; ++i) {
      CHECK(labels[i] >= FIRST_ID && labels[i] < FIRST_ID + ROWS);
      CHECK(!passes || passes(NULL, labels[i]));
      found += is_among_nearest(exact, labels[i] - FIRST_ID);
    }
  }
  return (double)found / (QUERIES * K);
}

double statistic(const FaissApsIndex* index, const char* name) {
  FaissApsReport* report = NULL;
  double value = 0;
  OK(faiss_aps_statistics(index, &report, &call));
  OK(faiss_aps_report_number(report, name, &value, &call));
  faiss_aps_report_free(report);
  return value;
}
