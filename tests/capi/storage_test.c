/* Saving and loading by every route. */
#include <string.h>

#include "support.h"

/* A stream in memory, and then the rows of `base` for a layout. */
typedef struct {
  char bytes[1 << 20];
  size_t size;
  size_t read;
  int chunks;
  int fails;
  int row;
  int step; /* from one row to the next */
} Tape;

static Tape tape;

static int write_tape(void* context, const void* bytes, size_t size) {
  Tape* to = context;
  CHECK(size <= FAISS_APS_CHUNK_SIZE && to->size + size <= sizeof to->bytes);
  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
  ++to->chunks;
  return to->fails;
}

/* Gives less than it could, as a socket may. */
static int64_t read_tape(void* context, void* bytes, size_t capacity) {
  Tape* from = context;
  size_t count = from->size - from->read;
  if (count > capacity) count = capacity;
  if (count > 1001) count = 1001;
  memcpy(bytes, from->bytes + from->read, count);
  from->read += count;
  return from->fails ? -1 : (int64_t)count;
}

static int next_row(void* context, int64_t* id, float* vector) {
  Tape* from = context;
  if (from->row < 0) return 0;
  *id = ids[from->row];
  memcpy(vector, base[from->row], sizeof base[0]);
  from->row -= from->step;
  return 1;
}

static int read_layout(int d, int step, FaissApsIndex** out) {
  tape.read = 0;
  tape.row = ROWS - 1;
  tape.step = step;
  return faiss_aps_read_layout(read_tape, next_row, &tape, d, out, &call);
}

static int odd(void* context, int64_t id) {
  (void)context;
  return id % 2 == 1;
}

static void check_same_and_free(const FaissApsIndex* index, FaissApsIndex* copy) {
  static float distances[QUERIES * K];
  static int64_t labels[2][QUERIES * K];
  CHECK(faiss_aps_ntotal(copy) == ROWS);
  OK(faiss_aps_search(index, QUERIES, (const float*)queries, K, distances, labels[0], &call));
  OK(faiss_aps_search(copy, QUERIES, (const float*)queries, K, distances, labels[1], &call));
  CHECK(memcmp(labels[0], labels[1], sizeof labels[0]) == 0);
  faiss_aps_free(copy);
}

static void by_path_and_file(const FaissApsIndex* index) {
  const char* path = "c_storage_test.index";
  FaissApsIndex* copy = NULL;
  FILE* file = tmpfile();
  OK(faiss_aps_write_index_fname(index, path, &call));
  OK(faiss_aps_read_index_fname(path, 0, &copy, &call));
  check_same_and_free(index, copy);
  CHECK(remove(path) == 0);
  REFUSED(faiss_aps_read_index_fname(path, 0, &copy, &call), path);
  OK(faiss_aps_write_index(index, file, &call));
  CHECK(fseek(file, 0, SEEK_SET) == 0);
  OK(faiss_aps_read_index(file, 0, &copy, &call));
  check_same_and_free(index, copy);
  fclose(file);
  OK(faiss_aps_clone_index(index, &copy, &call));
  check_same_and_free(index, copy);
}

static void by_buffer(const FaissApsIndex* index) {
  FaissApsIndex* copy = NULL;
  void* bytes = NULL;
  size_t size = 0;
  OK(faiss_aps_write_index_buffer(index, &bytes, &size, &call));
  OK(faiss_aps_read_index_buffer(bytes, size, &copy, &call));
  check_same_and_free(index, copy);
  REFUSED(faiss_aps_read_index_buffer(bytes, size - 1, &copy, &call), "cut or damaged");
  REFUSED(faiss_aps_read_index_buffer(bytes, 0, &copy, &call), "cut or damaged");
  ((char*)bytes)[size / 2] ^= 1;
  REFUSED(faiss_aps_read_index_buffer(bytes, size, &copy, &call), "checksum");
  faiss_aps_buffer_free(bytes);
}

static void by_stream(const FaissApsIndex* index) {
  FaissApsIndex* copy = NULL;
  OK(faiss_aps_write_index_stream(index, write_tape, &tape, &call));
  CHECK(tape.chunks > 1 && (size_t)tape.chunks == 1 + (tape.size - 1) / FAISS_APS_CHUNK_SIZE);
  OK(faiss_aps_read_index_stream(read_tape, &tape, &copy, &call));
  check_same_and_free(index, copy);
  REFUSED(read_layout(D, 1, &copy), "no layout");
  tape.fails = 3;
  tape.size = tape.read = 0;
  REFUSED(faiss_aps_write_index_stream(index, write_tape, &tape, &call), "returned 3");
  REFUSED(faiss_aps_read_index_stream(read_tape, &tape, &copy, &call), "returned -1");
  CHECK(copy == NULL);
}

static void by_layout(const FaissApsIndex* index) {
  FaissApsIndex* copy = NULL;
  void* bytes = NULL;
  size_t whole = 0;
  OK(faiss_aps_write_index_buffer(index, &bytes, &whole, &call));
  faiss_aps_buffer_free(bytes);
  memset(&tape, 0, sizeof tape);
  CHECK(faiss_aps_has_layout(index));
  OK(faiss_aps_write_layout(index, write_tape, &tape, &call));
  CHECK(tape.size <= whole - sizeof base + sizeof(uint32_t) * ROWS);
  OK(read_layout(D, 1, &copy));
  CHECK(statistic(copy, "list_health.max") == statistic(index, "list_health.max"));
  CHECK(faiss_aps_ntotal(copy) == ROWS && recall(copy, NULL, NULL) >= 0.89);
  faiss_aps_free(copy);
  OK(read_layout(D, 2, &copy));
  CHECK(faiss_aps_ntotal(copy) == ROWS / 2 && recall(copy, NULL, odd) > 0.8);
  faiss_aps_free(copy);
  REFUSED(read_layout(D, 0, &copy), "twice");
  REFUSED(read_layout(D + 1, 1, &copy), "dimension");
  CHECK(faiss_aps_read_index_buffer(tape.bytes, tape.size, &copy, &call) == FAISS_APS_ERROR);
}

int main(void) {
  make_data();
  FaissApsIndex* first = filled("Maintain,IVF,APS0.9");
  FaissApsIndex* index = NULL;
  OK(faiss_aps_set_learning(first, 0, &call));
  /* Copies derive their sketches afresh, so they are compared with a copy. */
  OK(faiss_aps_clone_index(first, &index, &call));
  faiss_aps_free(first);
  by_path_and_file(index);
  by_buffer(index);
  by_stream(index);
  by_layout(index);
  REFUSED(faiss_aps_set_links(index, 3, &call), "8 to 128");
  OK(faiss_aps_set_links(index, 16, &call));
  CHECK(statistic(index, "bytes.links") > 0 && statistic(index, "unlinked") == 0);
  by_buffer(index);
  faiss_aps_free(index);
  return 0;
}
