/* Bad input, failing callbacks and cancellation: each gives a status and a message from the same
 * call, and leaves the index whole. */
#include <math.h>
#include <string.h>

#include "support.h"

static float distances[QUERIES * K];
static int64_t labels[QUERIES * K];

static int failing_filter(void* context, int64_t id) {
  (void)context;
  return id % 2 == 0 ? 1 : -7;
}

static int even_filter(void* context, int64_t id) {
  (void)context;
  return id % 2 == 0;
}

static int failing_original(void* context, int64_t id, float* vector) {
  memcpy(vector, base[id - FIRST_ID], sizeof base[0]);
  return *(const int*)context;
}

static int counts_down(void* context) { return --*(int*)context < 0; }

static void refuses_to_make_nonsense(void) {
  FaissApsIndex* index = (FaissApsIndex*)&call;
  REFUSED(faiss_aps_index_factory(&index, D, "IVF,Nonsense", 1, &call), "Maintain");
  CHECK(index == NULL);
  REFUSED(faiss_aps_index_factory(&index, D, "Nonsense", 1, &call), "Nonsense");
  REFUSED(faiss_aps_index_factory(&index, 0, "Flat", 1, &call), "dimension 0");
  REFUSED(faiss_aps_index_factory(&index, D, NULL, 1, &call), "null");
  REFUSED(faiss_aps_index_factory(&index, D, "Flat", 99, &call), "metric 99");
  REFUSED(faiss_aps_index_factory(NULL, D, "Flat", 1, &call), "`out`");
  REFUSED(faiss_aps_upgrade(&index, &call), "`index`");
  REFUSED(faiss_aps_set_default_max_threads(-1, &call), "-1");
  CHECK(faiss_aps_add(NULL, 1, base[0], NULL) == FAISS_APS_ERROR);
  CHECK(faiss_aps_ntotal(NULL) == -1 && faiss_aps_d(NULL) == -1 && !faiss_aps_has_layout(NULL));
  faiss_aps_free(NULL);
  faiss_aps_filter_free(NULL);
  faiss_aps_parameters_free(NULL);
  faiss_aps_range_result_free(NULL);
  faiss_aps_report_free(NULL);
  faiss_aps_buffer_free(NULL);
}

static void refuses_bad_arguments(FaissApsIndex* index) {
  const float* q = queries[0];
  float bad[2][D] = {{0}};
  bad[1][3] = NAN;
  REFUSED(faiss_aps_search(index, 1, q, 0, distances, labels, &call), "k is 0");
  REFUSED(faiss_aps_search(index, -1, q, K, distances, labels, &call), "n is -1");
  REFUSED(faiss_aps_search(index, 1, NULL, K, distances, labels, &call), "`x`");
  REFUSED(faiss_aps_search(index, 1, q, K, NULL, labels, &call), "`distances`");
  REFUSED(faiss_aps_search(index, 1, q, K, distances, NULL, &call), "`labels`");
  REFUSED(faiss_aps_search(index, 2, q, INT64_MAX, distances, labels, &call), "no memory");
  REFUSED(faiss_aps_add(index, INT64_MAX, q, &call), "no memory");
  REFUSED(faiss_aps_add_with_ids(index, 1, q, NULL, &call), "`ids`");
  REFUSED(faiss_aps_upsert(index, 2, (const float*)bad, ids, &call), "row 1");
  REFUSED(faiss_aps_remove_ids(index, NULL, NULL, &call), "`filter`");
  REFUSED(faiss_aps_reconstruct(index, 3, distances, &call), "id 3");
  REFUSED(faiss_aps_set_recall_target(index, 95, &call), "0.95");
  REFUSED(faiss_aps_set_confidence(index, 1, &call), "confidence 1");
  REFUSED(faiss_aps_maintain(index, NAN, NULL, &call), "budget");
  REFUSED(faiss_aps_range_search(index, 1, q, 1, NULL, &call), "`result`");
  OK(faiss_aps_search(index, 0, NULL, K, NULL, NULL, &call));
}

static void refuses_wrong_lengths_and_names(const FaissApsIndex* index) {
  const float* q = (const float*)queries;
  FaissApsQueryStats stats[1];
  FaissApsParameters* parameters = NULL;
  FaissApsRangeResult* result = NULL;
  FaissApsReport* report = NULL;
  double value = 0;
  OK(faiss_aps_parameters_new(&parameters, &call));
  REFUSED(faiss_aps_parameters_set_recall_target(parameters, 0, &call), "(0, 1]");
  OK(faiss_aps_parameters_set_stats(parameters, stats, 1, &call));
  REFUSED(faiss_aps_search_with_params(index, 2, q, K, parameters, distances, labels, &call),
          "room for 1");
  OK(faiss_aps_range_result_new(&result, 1, &call));
  REFUSED(faiss_aps_range_search(index, 2, q, 1, result, &call), "room for 1");
  OK(faiss_aps_statistics(index, &report, &call));
  REFUSED(faiss_aps_report_number(report, "audited.~nothing", &value, &call), "no number");
  REFUSED(faiss_aps_report_number(report, "reference", &value, &call), "no number");
  faiss_aps_report_free(report);
  faiss_aps_range_result_free(result);
  faiss_aps_parameters_free(parameters);
}

/* Also in FAISS's own parallel loops, which an exception must not leave. */
static void survives_a_failing_filter(const char* description) {
  FaissApsIndex* index = filled(description);
  FaissApsParameters* parameters = NULL;
  FaissApsFilter* filter = NULL;
  OK(faiss_aps_filter_callback(&filter, failing_filter, NULL, &call));
  OK(faiss_aps_parameters_new(&parameters, &call));
  OK(faiss_aps_parameters_set_filter(parameters, filter, &call));
  for (int n = 1; n <= QUERIES; n += QUERIES - 1) {
    REFUSED(faiss_aps_search_with_params(index, n, (const float*)queries, K, parameters, distances,
                                         labels, &call),
            "filter's callback");
  }
  REFUSED(faiss_aps_remove_ids(index, filter, NULL, &call), "filter's callback");
  CHECK(faiss_aps_ntotal(index) == ROWS && recall(index, NULL, NULL) >= 0.93);
  faiss_aps_parameters_free(parameters);
  faiss_aps_filter_free(filter);
  size_t removed = 0;
  OK(faiss_aps_filter_callback(&filter, even_filter, NULL, &call));
  OK(faiss_aps_remove_ids(index, filter, &removed, &call));
  CHECK(removed == ROWS / 2 && faiss_aps_ntotal(index) == ROWS / 2);
  faiss_aps_filter_free(filter);
  faiss_aps_free(index);
}

static void survives_failing_originals(void) {
  FaissApsIndex* index = filled("IVF32,PQ4x4np,APS");
  int status = 0;
  OK(faiss_aps_supply_originals(index, failing_original, &status, &call));
  status = 5;
  REFUSED(faiss_aps_search(index, 1, queries[0], K, distances, labels, &call), "returned 5");
  status = 0;
  CHECK(recall(index, NULL, NULL) >= 0.93);
  faiss_aps_free(index);
}

/* FAISS would read out of bounds, mix up the ids, or ignore the target. */
static void guards_stock_indexes(void) {
  FaissApsIndex* index = NULL;
  FaissApsParameters* parameters = NULL;
  FaissApsFilter* filter = NULL;
  OK(faiss_aps_index_factory(&index, D, "Flat", FAISS_APS_METRIC_L2, &call));
  REFUSED(faiss_aps_reconstruct(index, FIRST_ID, distances, &call), "not in the index");
  faiss_aps_free(index);

  index = filled("IDMap,IVF16,Flat");
  OK(faiss_aps_filter_ids(&filter, 1, ids, &call));
  REFUSED(faiss_aps_remove_ids(index, filter, NULL, &call), "upgrade");
  OK(faiss_aps_parameters_new(&parameters, &call));
  OK(faiss_aps_parameters_set_recall_target(parameters, 0.9F, &call));
  REFUSED(faiss_aps_search_with_params(index, 1, base[0], K, parameters, distances, labels, &call),
          "takes no recall target");
  faiss_aps_parameters_free(parameters);
  faiss_aps_filter_free(filter);
  faiss_aps_free(index);
}

static void refuses_what_a_transform_would_hide(void) {
  FaissApsIndex* index = filled("L2norm,IVF64,APS");
  float row[sizeof base[0] / sizeof(float)] = {1e20F};
  const int64_t id = 1;
  REFUSED(faiss_aps_add_with_ids(index, 1, row, &id, &call), "row 0");
  REFUSED(faiss_aps_upsert(index, 1, row, &id, &call), "row 0");
  faiss_aps_free(index);
}

static void cancels(FaissApsIndex* index) {
  int polls = 1;
  FaissApsCall brief = {counts_down, &polls, ""};
  CHECK(faiss_aps_search(index, QUERIES, (const float*)queries, K, distances, labels, &brief) ==
        FAISS_APS_CANCELLED);
  CHECK(strstr(brief.message, "cancelled") != NULL);
  CHECK(faiss_aps_add(index, ROWS, (const float*)base, &brief) == FAISS_APS_CANCELLED);
}

int main(void) {
  make_data();
  refuses_to_make_nonsense();
  FaissApsIndex* index = filled("Maintain,IVF,APS");
  refuses_bad_arguments(index);
  refuses_wrong_lengths_and_names(index);
  cancels(index);
  CHECK(faiss_aps_ntotal(index) == ROWS && recall(index, NULL, NULL) >= 0.93);
  faiss_aps_free(index);
  survives_failing_originals();
  guards_stock_indexes();
  refuses_what_a_transform_would_hide();
  for (int threads = 1; threads <= 2; ++threads) {
    OK(faiss_aps_set_default_max_threads(threads, &call));
    survives_a_failing_filter("IVF64,APS");
    survives_a_failing_filter("IDMap,Flat");
    survives_a_failing_filter("IDMap,IVF64,APS");
    survives_a_failing_filter("IVF1,Flat");
  }
  return 0;
}
