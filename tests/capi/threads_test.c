/* Run with OMP_NUM_THREADS=8. No thread starts unasked, limits hold, and the host's setting stays.
 */
#include <dirent.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "support.h"

int omp_get_max_threads(void);

enum { HOSTS = 16, OPENMP_THREADS = 8 };

static FaissApsIndex* shared;
static pthread_barrier_t barrier;

/* OpenMP keeps the threads that it has started, so they can be counted afterwards. */
static int count_threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  int count = 0;
  CHECK(tasks != NULL);
  for (struct dirent* task = readdir(tasks); task; task = readdir(tasks))
    count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

static void* host_thread(void* failed) {
  float distances[K];
  int64_t labels[K];
  for (int q = 0; q < QUERIES; ++q)
    CHECK(faiss_aps_search(shared, 1, queries[q], K, distances, labels, NULL) == FAISS_APS_OK);
  CHECK(faiss_aps_search(shared, 1, queries[0], 0, distances, labels, failed) == FAISS_APS_ERROR);
  CHECK(omp_get_max_threads() == OPENMP_THREADS);
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return NULL;
}

static void nothing_starts_unasked(const char* description) {
  FaissApsIndex* index = filled(description);
  FaissApsIndex* copy = NULL;
  void* bytes = NULL;
  size_t size = 0;
  CHECK(recall(index, NULL, NULL) > 0.1);
  OK(faiss_aps_write_index_buffer(index, &bytes, &size, &call));
  OK(faiss_aps_read_index_buffer(bytes, size, &copy, &call));
  OK(faiss_aps_upgrade(&copy, &call));
  OK(faiss_aps_calibrate(copy, QUERIES, (const float*)queries, &call));
  if (strstr(description, "Maintain")) OK(faiss_aps_maintain(copy, INFINITY, NULL, &call));
  CHECK(count_threads() == 1);
  faiss_aps_buffer_free(bytes);
  faiss_aps_free(copy);
  faiss_aps_free(index);
}

static void single_queries_start_nothing(void) {
  static FaissApsCall failed[HOSTS];
  pthread_t hosts[HOSTS];
  OK(faiss_aps_set_max_threads(shared, 0, &call));
  pthread_barrier_init(&barrier, NULL, HOSTS + 1);
  for (int i = 0; i < HOSTS; ++i)
    CHECK(pthread_create(&hosts[i], NULL, host_thread, &failed[i]) == 0);
  pthread_barrier_wait(&barrier);
  CHECK(count_threads() == 1 + HOSTS);
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < HOSTS; ++i) {
    pthread_join(hosts[i], NULL);
    CHECK(strstr(failed[i].message, "k is 0") != NULL); /* read on another thread */
  }
  pthread_barrier_destroy(&barrier);
  while (count_threads() > 1) sched_yield(); /* A joined thread is listed for a moment more. */
}

int main(void) {
  make_data();
  nothing_starts_unasked("IVF64,Flat");
  nothing_starts_unasked("PCA8,IVF32,PQ4x4np,APS");
  nothing_starts_unasked("Maintain,IVF,APS");
  shared = filled("Maintain,IVF,APS");
  single_queries_start_nothing();

  OK(faiss_aps_set_max_threads(shared, 2, &call));
  OK(faiss_aps_set_parallel_query(shared, 1, &call));
  CHECK(recall(shared, NULL, NULL) > 0.9 && count_threads() == 2);
  OK(faiss_aps_set_default_max_threads(3, &call));
  faiss_aps_free(filled("IVF64,APS"));
  CHECK(count_threads() == 3 && omp_get_max_threads() == OPENMP_THREADS);
  faiss_aps_free(shared);
  return 0;
}
