/* Checks and seeded data for the C tests. */
#ifndef FAISS_APS_TESTS_CAPI_SUPPORT_H
#define FAISS_APS_TESTS_CAPI_SUPPORT_H

#include <faiss_aps/faiss_aps_c.h>

enum { D = 16, K = 10, ROWS = 6000, QUERIES = 300 };

/* Row i of `base` has the id FIRST_ID + i, which needs 64 bits. */
#define FIRST_ID (INT64_C(1) << 40)
extern float base[ROWS][D];
extern int64_t ids[ROWS];
extern float queries[QUERIES][D];
extern FaissApsCall call;

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define OK(status) CHECK((status) == FAISS_APS_OK && call.message[0] == '\0')
#define REFUSED(status, words) CHECK((status) == FAISS_APS_ERROR && message_has(words))

void check(int holds, const char* condition, const char* file, int line);
int message_has(const char* words);

void make_data(void);

/* Trained on `base`, and holding it. */
FaissApsIndex* filled(const char* description);

float distance(const float* a, const float* b);

/* Searches for all queries, and compares with the exact answers among the rows that `passes` lets
 * through. Both `parameters` and `passes` may be null. */
double recall(const FaissApsIndex* index, const FaissApsParameters* parameters,
              FaissApsFilterCallback passes);

/* One number of the index's statistics. */
double statistic(const FaissApsIndex* index, const char* name);

#endif
