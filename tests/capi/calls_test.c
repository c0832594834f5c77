/* What a host does from day to day, checked against exact search. */
#include <math.h>
#include <string.h>

#include "support.h"

static int every_third(void* context, int64_t id) {
  (void)context;
  return id % 3 == 0;
}

static int first_half(void* context, int64_t id) {
  (void)context;
  return id < FIRST_ID + ROWS / 2;
}

static int original(void* context, int64_t id, float* vector) {
  (void)context;
  memcpy(vector, base[id - FIRST_ID], sizeof base[0]);
  return 0;
}

static void meets_targets_and_reports_them(void) {
  static FaissApsQueryStats stats[QUERIES];
  FaissApsIndex* index = filled("IVF64,APS0.8");
  FaissApsParameters* parameters = NULL;
  float target = 0;
  uint64_t bytes = 0;
  CHECK(faiss_aps_d(index) == D && faiss_aps_ntotal(index) == ROWS);
  CHECK(faiss_aps_is_trained(index) == 1 && faiss_aps_metric_type(index) == FAISS_APS_METRIC_L2);
  OK(faiss_aps_calibrate(index, QUERIES, (const float*)queries, &call));
  for (int asked = 0; asked < 1000; asked += QUERIES) CHECK(recall(index, NULL, NULL) >= 0.79);
  const double low = recall(index, NULL, NULL);
  CHECK(low >= 0.79 && low < 0.9);
  OK(faiss_aps_set_recall_target(index, 0.95F, &call));
  OK(faiss_aps_get_recall_target(index, &target, &call));
  CHECK(target == 0.95F && recall(index, NULL, NULL) >= 0.94);

  OK(faiss_aps_parameters_new(&parameters, &call));
  OK(faiss_aps_parameters_set_stats(parameters, stats, QUERIES, &call));
  OK(faiss_aps_parameters_set_recall_target(parameters, 0.8F, &call));
  OK(faiss_aps_parameters_set_confidence(parameters, 0.9F, &call));
  CHECK(recall(index, parameters, NULL) > low + 0.03);
  OK(faiss_aps_parameters_set_recall_target(parameters, 1, &call));
  CHECK(recall(index, parameters, NULL) == 1);
  CHECK(stats[QUERIES - 1].vectors_read == ROWS && stats[0].status == FAISS_APS_QUERY_OK);
  OK(faiss_aps_parameters_set_limits(parameters, 0, 500, &call));
  CHECK(recall(index, parameters, NULL) < 1 && stats[0].status == FAISS_APS_QUERY_CAPPED);

  OK(faiss_aps_memory_use(index, &bytes, &call));
  CHECK(bytes > sizeof base && statistic(index, "list_health.lists") == 64);
  CHECK(statistic(index, "queries") == 9 * QUERIES);

  FaissApsReport* report = NULL;
  double labelled = 0;
  OK(faiss_aps_parameters_set_label(parameters, "tenant", &call));
  recall(index, parameters, NULL);
  OK(faiss_aps_label_statistics(index, "tenant", &report, &call));
  OK(faiss_aps_report_number(report, "queries", &labelled, &call));
  CHECK(labelled == QUERIES);
  faiss_aps_report_free(report);
  faiss_aps_parameters_free(parameters);
  faiss_aps_free(index);
}

static void meets_the_target_under_filters(void) {
  FaissApsIndex* index = filled("Maintain,IVF,APS0.9");
  FaissApsParameters* parameters = NULL;
  FaissApsFilter* filters[3];
  const FaissApsFilterCallback same[3] = {every_third, first_half, first_half};
  OK(faiss_aps_filter_callback(&filters[0], every_third, NULL, &call));
  OK(faiss_aps_filter_ids(&filters[1], ROWS / 2, ids, &call));
  OK(faiss_aps_filter_range(&filters[2], 0, FIRST_ID + ROWS / 2, &call));
  OK(faiss_aps_parameters_new(&parameters, &call));
  for (int i = 0; i < 3; ++i) {
    OK(faiss_aps_parameters_set_filter(parameters, filters[i], &call));
    CHECK(recall(index, parameters, same[i]) >= 0.89);
    faiss_aps_filter_free(filters[i]);
  }
  faiss_aps_parameters_free(parameters);
  faiss_aps_free(index);
}

static void filters_automatic_ids_by_bitmap(void) {
  const uint8_t bitmap[2] = {0, 1 << 2};
  FaissApsIndex* index = NULL;
  FaissApsParameters* parameters = NULL;
  FaissApsFilter* filter = NULL;
  float distances[2];
  int64_t labels[2];
  OK(faiss_aps_index_factory(&index, D, "Maintain,IVF,APS", FAISS_APS_METRIC_L2, &call));
  OK(faiss_aps_add(index, 100, (const float*)base, &call));
  OK(faiss_aps_filter_bitmap(&filter, sizeof bitmap, bitmap, &call));
  OK(faiss_aps_parameters_new(&parameters, &call));
  OK(faiss_aps_parameters_set_filter(parameters, filter, &call));
  OK(faiss_aps_search_with_params(index, 1, queries[0], 2, parameters, distances, labels, &call));
  CHECK(labels[0] == 10 && labels[1] == -1);
  OK(faiss_aps_reset(index, &call));
  CHECK(faiss_aps_ntotal(index) == 0);
  faiss_aps_filter_free(filter);
  faiss_aps_parameters_free(parameters);
  faiss_aps_free(index);
}

static void upserts_and_removes(const char* description) {
  const int64_t changed[2] = {FIRST_ID + 5, 7};
  FaissApsIndex* index = filled(description);
  FaissApsFilter* filter = NULL;
  float vector[D];
  float nearest = 0;
  int64_t label = 0;
  size_t removed = 0;
  OK(faiss_aps_upsert(index, 2, (const float*)queries, changed, &call));
  CHECK(faiss_aps_ntotal(index) == ROWS + 1);
  OK(faiss_aps_reconstruct(index, changed[0], vector, &call));
  CHECK(distance(vector, queries[0]) < 1e-9);
  OK(faiss_aps_search(index, 1, queries[1], 1, &nearest, &label, &call));
  CHECK(label == 7 && nearest < 1e-9);
  OK(faiss_aps_filter_ids(&filter, 2, changed, &call));
  OK(faiss_aps_remove_ids(index, filter, &removed, &call));
  CHECK(removed == 2 && faiss_aps_ntotal(index) == ROWS - 1);
  OK(faiss_aps_search(index, 1, queries[1], 1, &nearest, &label, &call));
  CHECK(label != 7);
  faiss_aps_filter_free(filter);
  faiss_aps_free(index);
}

static void searches_a_range(const char* description) {
  const float radius = 0.3F;
  FaissApsIndex* index = filled(description);
  FaissApsParameters* exact = NULL;
  FaissApsRangeResult* result = NULL;
  const size_t* lims = NULL;
  const float* distances = NULL;
  const int64_t* labels = NULL;
  size_t inside = 0;
  OK(faiss_aps_range_result_new(&result, 2, &call));
  OK(faiss_aps_parameters_new(&exact, &call));
  OK(faiss_aps_parameters_set_recall_target(exact, 1, &call));
  OK(faiss_aps_range_search_with_params(index, 2, (const float*)queries, radius, exact, result,
                                        &call));
  OK(faiss_aps_range_result_get(result, &lims, &distances, &labels, &call));
  for (int i = 0; i < ROWS; ++i) inside += distance(queries[1], base[i]) < radius;
  CHECK(inside > 0 && lims[2] - lims[1] == inside);
  for (size_t i = lims[1]; i < lims[2]; ++i)
    CHECK(fabsf(distance(queries[1], base[labels[i] - FIRST_ID]) - distances[i]) < 1e-5);
  REFUSED(faiss_aps_range_search(index, 2, (const float*)queries, radius, result, &call), "filled");
  faiss_aps_range_result_free(result);
  faiss_aps_parameters_free(exact);
  faiss_aps_free(index);
}

static void searches_a_stock_index_with_parameters(void) {
  FaissApsIndex* index = filled("IVF64,Flat");
  FaissApsParameters* parameters = NULL;
  OK(faiss_aps_parameters_new(&parameters, &call));
  CHECK(recall(index, parameters, NULL) == recall(index, NULL, NULL));
  OK(faiss_aps_parameters_set_limits(parameters, 64, 0, &call));
  CHECK(recall(index, parameters, NULL) > 0.999);
  faiss_aps_parameters_free(parameters);
  faiss_aps_free(index);
}

static void maintains_within_a_budget(void) {
  FaissApsIndex* index = filled("Maintain,IVF64,APS");
  FaissApsFilter* filter = NULL;
  FaissApsReport* report = NULL;
  double finished = -1;
  OK(faiss_aps_filter_range(&filter, FIRST_ID + ROWS / 2, INT64_MAX, &call));
  OK(faiss_aps_remove_ids(index, filter, NULL, &call));
  for (int patient = 0; patient < 2; ++patient) {
    OK(faiss_aps_maintain(index, patient ? INFINITY : 0, &report, &call));
    OK(faiss_aps_report_number(report, "finished", &finished, &call));
    CHECK(finished == patient && strstr(faiss_aps_report_json(report), "\"summary\""));
    faiss_aps_report_free(report);
  }
  CHECK(recall(index, NULL, first_half) >= 0.94);
  faiss_aps_filter_free(filter);
  faiss_aps_free(index);
}

static void upgrades_and_reranks_with_the_hosts_vectors(void) {
  FaissApsIndex* index = filled("IVF32,PQ4x4np");
  const double stock = recall(index, NULL, NULL);
  OK(faiss_aps_upgrade(&index, &call));
  OK(faiss_aps_supply_originals(index, original, NULL, &call));
  OK(faiss_aps_set_recall_target(index, 0.9F, &call));
  CHECK(stock < 0.6 && recall(index, NULL, NULL) >= 0.89);
  faiss_aps_free(index);
}

int main(void) {
  make_data();
  CHECK(faiss_aps_abi_version() == FAISS_APS_ABI_VERSION && strchr(faiss_aps_version(), '.'));
  meets_targets_and_reports_them();
  meets_the_target_under_filters();
  filters_automatic_ids_by_bitmap();
  upserts_and_removes("Maintain,IVF,APS");
  upserts_and_removes("IVF64,APS");
  upserts_and_removes("RR16,Maintain,IVF32,APS");
  searches_a_range("IVF64,APS0.1");
  searches_a_range("IDMap,IVF64,APS0.1");
  searches_a_stock_index_with_parameters();
  maintains_within_a_budget();
  upgrades_and_reranks_with_the_hosts_vectors();
  return 0;
}
