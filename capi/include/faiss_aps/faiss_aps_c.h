/* faiss-aps for C99: FAISS IVF indexes that take a recall target.
 *
 * Calls. One that can fail returns FAISS_APS_OK or a negative status, and takes a FaissApsCall
 * last, which may be null. No exception gets out. A call that FAISS's C API has too takes the same
 * arguments before that one, and returns the same statuses.
 *
 * Handles. They are FAISS's: a FaissApsIndex* is a FaissIndex*, and likewise for parameters,
 * filters and range results. Free each with its own function here, which accepts null.
 *
 * Arrays belong to the caller, and are not kept unless a call says so. Vectors are rows of d
 * floats.
 *
 * Thread safety is given in brackets, for the calls on one index:
 *   [read]   may run beside other [read] calls.
 *   [write]  needs the index to itself. If its factory string begins "Maintain,IVF", it may
 *            instead run beside any [read] and [write] calls.
 *   [alone]  always needs the index to itself.
 *   [any]    may run at any time.
 *
 * The ABI. Within one FAISS_APS_ABI_VERSION, functions and report fields are only ever added.
 */
#ifndef FAISS_APS_C_H
#define FAISS_APS_C_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FAISS_APS_ABI_VERSION 1

typedef struct FaissIndex_H FaissApsIndex;
typedef struct FaissSearchParameters_H FaissApsParameters;
typedef struct FaissIDSelector_H FaissApsFilter;
typedef struct FaissRangeSearchResult_H FaissApsRangeResult;
typedef struct FaissApsReport FaissApsReport;

enum {
  FAISS_APS_OK = 0,
  FAISS_APS_UNKNOWN_ERROR = -1,
  FAISS_APS_ERROR = -2,        /* bad input, a damaged file, or a callback that failed */
  FAISS_APS_SYSTEM_ERROR = -4, /* mostly a lack of memory */
  FAISS_APS_CANCELLED = -8
};

/* L2 distances are squared. Under inner product, larger is nearer. */
enum { FAISS_APS_METRIC_INNER_PRODUCT = 0, FAISS_APS_METRIC_L2 = 1 };

/* For io_flags: maps the lists from the file, read-only. */
enum { FAISS_APS_IO_MMAP = 0x646f0008 };

enum { FAISS_APS_MESSAGE_SIZE = 1024 };

/* What belongs to one call, and so to no thread. Start from `FaissApsCall call = {0};`. It can be
 * used again, by one call at a time. */
typedef struct FaissApsCall {
  /* If set, long calls poll it from the calling thread. Once it returns non-zero they end with
   * FAISS_APS_CANCELLED, and leave the index whole. */
  int (*cancelled)(void* context);
  void* context;
  /* Why the call failed, ending in a zero byte. Empty after a success. */
  char message[FAISS_APS_MESSAGE_SIZE];
} FaissApsCall;

/* ---- The library ---- */

/* [any] For example "0.1.0". */
const char* faiss_aps_version(void);

/* [any] The FAISS_APS_ABI_VERSION of the loaded library. */
int faiss_aps_abi_version(void);

/* [any] The thread limit of loading and upgrading, and of the indexes that are made, loaded or
 * upgraded from now on. It starts at 1, so that no thread is started. 0 leaves it to OpenMP. */
int faiss_aps_set_default_max_threads(int most, FaissApsCall* call);

/* ---- Making and freeing ---- */

/* [any] For example "IVF4096,APS0.9", "Maintain,IVF,APS", or any of FAISS's own strings. */
int faiss_aps_index_factory(FaissApsIndex** out, int d, const char* description, int metric,
                            FaissApsCall* call);

/* [alone] Gives a stock IVFFlat or IVFPQ index a recall target, and replaces the handle. */
int faiss_aps_upgrade(FaissApsIndex** index, FaissApsCall* call);

/* [read] */
int faiss_aps_clone_index(const FaissApsIndex* index, FaissApsIndex** out, FaissApsCall* call);

/* [alone] */
void faiss_aps_free(FaissApsIndex* index);

/* [any] Each gives -1 for a null index. */
int faiss_aps_d(const FaissApsIndex* index);
int faiss_aps_metric_type(const FaissApsIndex* index);

/* [read] Each gives -1 for a null index. */
int64_t faiss_aps_ntotal(const FaissApsIndex* index);
int faiss_aps_is_trained(const FaissApsIndex* index);

/* ---- Settings ---- */

/* [write] The mean share of the exact top k that searches return, in (0, 1]. 1 is exact. */
int faiss_aps_set_recall_target(FaissApsIndex* index, float target, FaissApsCall* call);

/* [read] */
int faiss_aps_get_recall_target(const FaissApsIndex* index, float* target, FaissApsCall* call);

/* [write] This share of the queries each reach the target, in [0, 1). 0 turns it off. */
int faiss_aps_set_confidence(FaissApsIndex* index, float confidence, FaissApsCall* call);

/* [write] While off, no query is audited, and a query always gets the same answer. */
int faiss_aps_set_learning(FaissApsIndex* index, int on, FaissApsCall* call);

/* [write] For whole float vectors: links each to so many neighbours, as the token "Links32" does.
 * It takes as long as adding them to such an index. 0 removes the links. */
int faiss_aps_set_links(FaissApsIndex* index, int count, FaissApsCall* call);

/* [alone] The most threads that a batch, a write or training may use. 0 leaves it to OpenMP. */
int faiss_aps_set_max_threads(FaissApsIndex* index, int most, FaissApsCall* call);

/* [alone] While on, one heavy query may use those threads too. */
int faiss_aps_set_parallel_query(FaissApsIndex* index, int on, FaissApsCall* call);

/* [alone] Lets an IVF index find vectors by id, for about 40 bytes each. A maintained one can
 * already. */
int faiss_aps_make_direct_map(FaissApsIndex* index, FaissApsCall* call);

/* Writes the d floats that were added under `id`, and returns 0, or else fails the call. */
typedef int (*FaissApsOriginalsCallback)(void* context, int64_t id, float* vector);

/* [alone] For lossy codes: re-ranks with the host's vectors. The callback is kept, and must be
 * given again after loading. Searches and writes call it, from all their threads. It must know an
 * id by the time that the id is added. */
int faiss_aps_supply_originals(FaissApsIndex* index, FaissApsOriginalsCallback callback,
                               void* context, FaissApsCall* call);

/* ---- Writing ---- */

/* [write] If a row is not finite, these name it and change nothing. */
int faiss_aps_train(FaissApsIndex* index, int64_t n, const float* x, FaissApsCall* call);
int faiss_aps_add(FaissApsIndex* index, int64_t n, const float* x, FaissApsCall* call);
int faiss_aps_add_with_ids(FaissApsIndex* index, int64_t n, const float* x, const int64_t* ids,
                           FaissApsCall* call);

/* [write] Adds each id, or replaces its vector. It gives the index a direct map. */
int faiss_aps_upsert(FaissApsIndex* index, int64_t n, const float* x, const int64_t* ids,
                     FaissApsCall* call);

/* [write] Removes the ids that pass the filter. `removed` may be null. */
int faiss_aps_remove_ids(FaissApsIndex* index, const FaissApsFilter* filter, size_t* removed,
                         FaissApsCall* call);

/* [write] Removes every vector. */
int faiss_aps_reset(FaissApsIndex* index, FaissApsCall* call);

/* [write] Calibrates on sample queries, which are not kept. A thousand are enough. */
int faiss_aps_calibrate(FaissApsIndex* index, int64_t n, const float* queries, FaissApsCall* call);

/* [write] Splits, merges and refines the lists of a maintained index. No new round begins after
 * `seconds`, which may be INFINITY. `report` may be null; its "finished" is 1 if no work is left.
 */
int faiss_aps_maintain(FaissApsIndex* index, double seconds, FaissApsReport** report,
                       FaissApsCall* call);

/* ---- Filters. Making one is [any]. Calls on any threads may share it until it is freed. ---- */

/* Passes id i if bit i % 8 of byte i / 8 is set. The bitmap is kept, not copied. */
int faiss_aps_filter_bitmap(FaissApsFilter** out, size_t bytes, const uint8_t* bitmap,
                            FaissApsCall* call);

/* Passes these ids, which are copied. */
int faiss_aps_filter_ids(FaissApsFilter** out, size_t n, const int64_t* ids, FaissApsCall* call);

/* Passes the ids from `first` to just before `end`. */
int faiss_aps_filter_range(FaissApsFilter** out, int64_t first, int64_t end, FaissApsCall* call);

/* Returns above 0 to pass the id, 0 to leave it out, or below 0 to fail the calls that are using
 * the filter. It is called from all their threads, and must not call the index. */
typedef int (*FaissApsFilterCallback)(void* context, int64_t id);
int faiss_aps_filter_callback(FaissApsFilter** out, FaissApsFilterCallback callback, void* context,
                              FaissApsCall* call);

void faiss_aps_filter_free(FaissApsFilter* filter);

/* ---- Parameters of a search. What is unset is the index's. Setting needs them to itself.
 * Searches on any threads may share them, unless they have statistics to fill in. A stock index
 * takes the limits and the filter, and refuses the rest. ---- */

enum {
  FAISS_APS_QUERY_OK = 0,
  FAISS_APS_QUERY_CAPPED = 1, /* max_codes ended it, so the target may be missed */
  FAISS_APS_QUERY_INVALID = 2 /* it is not finite, and its labels are -1 */
};

typedef struct FaissApsQueryStats {
  uint64_t lists;
  uint64_t vectors_read;
  uint64_t reranked; /* exact distances computed */
  float estimated_recall;
  float audited_recall; /* NaN unless this query was audited */
  float d_eff;          /* the dimension of the data around the query */
  int32_t status;
} FaissApsQueryStats;

int faiss_aps_parameters_new(FaissApsParameters** out, FaissApsCall* call);
int faiss_aps_parameters_set_recall_target(FaissApsParameters* parameters, float target,
                                           FaissApsCall* call);
int faiss_aps_parameters_set_confidence(FaissApsParameters* parameters, float confidence,
                                        FaissApsCall* call);

/* Names a tenant or a sort of query, which then gets the promise by itself. The text is copied. */
int faiss_aps_parameters_set_label(FaissApsParameters* parameters, const char* label,
                                   FaissApsCall* call);

/* Reads at least `nprobe` lists, and at most `max_codes` vectors. 0 leaves either unset. */
int faiss_aps_parameters_set_limits(FaissApsParameters* parameters, size_t nprobe, size_t max_codes,
                                    FaissApsCall* call);

/* The filter is kept, not copied. Null takes it off. */
int faiss_aps_parameters_set_filter(FaissApsParameters* parameters, const FaissApsFilter* filter,
                                    FaissApsCall* call);

/* The array is kept. Each search here fills one entry for each query, and is refused if it has more
 * than `capacity`. Null takes it off. */
int faiss_aps_parameters_set_stats(FaissApsParameters* parameters, FaissApsQueryStats* stats,
                                   size_t capacity, FaissApsCall* call);

void faiss_aps_parameters_free(FaissApsParameters* parameters);

/* ---- Searching. A single query starts no thread, unless parallel_query is on. ---- */

/* [read] Fills n * k distances and labels, nearest first. A missing result has the label -1. */
int faiss_aps_search(const FaissApsIndex* index, int64_t n, const float* x, int64_t k,
                     float* distances, int64_t* labels, FaissApsCall* call);
int faiss_aps_search_with_params(const FaissApsIndex* index, int64_t n, const float* x, int64_t k,
                                 const FaissApsParameters* parameters, float* distances,
                                 int64_t* labels, FaissApsCall* call);

/* [any] Makes room for the answers of one range search of n queries. */
int faiss_aps_range_result_new(FaissApsRangeResult** out, int64_t n, FaissApsCall* call);

/* [read] Finds what is strictly nearer than `radius`, in no order. */
int faiss_aps_range_search(const FaissApsIndex* index, int64_t n, const float* x, float radius,
                           FaissApsRangeResult* result, FaissApsCall* call);
int faiss_aps_range_search_with_params(const FaissApsIndex* index, int64_t n, const float* x,
                                       float radius, const FaissApsParameters* parameters,
                                       FaissApsRangeResult* result, FaissApsCall* call);

/* [any] Query i has the entries from lims[i] to just before lims[i + 1]. The arrays are the
 * result's. */
int faiss_aps_range_result_get(const FaissApsRangeResult* result, const size_t** lims,
                               const float** distances, const int64_t** labels, FaissApsCall* call);

void faiss_aps_range_result_free(FaissApsRangeResult* result);

/* [read] Writes d floats. An IVF index needs a direct map. */
int faiss_aps_reconstruct(const FaissApsIndex* index, int64_t id, float* vector,
                          FaissApsCall* call);

/* ---- Reports: snapshots of named values, which are [any] to read. ---- */

/* [read] Recall as estimated and audited, work per query, list sizes and bytes by part. */
int faiss_aps_statistics(const FaissApsIndex* index, FaissApsReport** out, FaissApsCall* call);

/* [read] The same, of the searches that had this label. */
int faiss_aps_label_statistics(const FaissApsIndex* index, const char* label, FaissApsReport** out,
                               FaissApsCall* call);

/* [read] The statistics' "bytes.total". */
int faiss_aps_memory_use(const FaissApsIndex* index, uint64_t* bytes, FaissApsCall* call);

/* `name` is a path into the JSON, such as "audited.mean". True is 1. */
int faiss_aps_report_number(const FaissApsReport* report, const char* name, double* value,
                            FaissApsCall* call);

/* The whole report. The text is the report's. Null for a null report. */
const char* faiss_aps_report_json(const FaissApsReport* report);

void faiss_aps_report_free(FaissApsReport* report);

/* ---- Saving is [read], and loading is [any]. Plain FAISS can read what is saved, and its files
 * load here as stock indexes. A file or a stream is read to its end. ---- */

/* Replaces the file atomically, or leaves it as it was. */
int faiss_aps_write_index_fname(const FaissApsIndex* index, const char* path, FaissApsCall* call);
int faiss_aps_read_index_fname(const char* path, int io_flags, FaissApsIndex** out,
                               FaissApsCall* call);

int faiss_aps_write_index(const FaissApsIndex* index, FILE* file, FaissApsCall* call);
int faiss_aps_read_index(FILE* file, int io_flags, FaissApsIndex** out, FaissApsCall* call);

/* Free the bytes with faiss_aps_buffer_free(). */
int faiss_aps_write_index_buffer(const FaissApsIndex* index, void** bytes, size_t* size,
                                 FaissApsCall* call);
int faiss_aps_read_index_buffer(const void* bytes, size_t size, FaissApsIndex** out,
                                FaissApsCall* call);
void faiss_aps_buffer_free(void* bytes);

enum { FAISS_APS_CHUNK_SIZE = 1 << 18 };

/* Takes the next chunk, and returns 0, or else fails the call. All but the last have
 * FAISS_APS_CHUNK_SIZE bytes. It runs on the calling thread, and must not call the index. */
typedef int (*FaissApsWriteCallback)(void* context, const void* bytes, size_t size);

/* Writes up to `capacity` bytes and returns how many: 0 at the end, or below 0 to fail the call. It
 * runs on the calling thread. */
typedef int64_t (*FaissApsReadCallback)(void* context, void* bytes, size_t capacity);

int faiss_aps_write_index_stream(const FaissApsIndex* index, FaissApsWriteCallback write,
                                 void* context, FaissApsCall* call);
int faiss_aps_read_index_stream(FaissApsReadCallback read, void* context, FaissApsIndex** out,
                                FaissApsCall* call);

/* ---- Layouts, for a host that stores the vectors itself. A layout is a saved index without its
 * vectors: centroids, calibration, and 12 bytes for each id. ---- */

/* [read] 1 for a maintained Flat index with no wrapper, which is the kind that has one. Else 0. */
int faiss_aps_has_layout(const FaissApsIndex* index);

/* [read] */
int faiss_aps_write_layout(const FaissApsIndex* index, FaissApsWriteCallback write, void* context,
                           FaissApsCall* call);

/* Writes the next of the host's rows and returns 1; or 0 at the end, or below 0 to fail the call.
 * It runs on the calling thread. */
typedef int (*FaissApsRowCallback)(void* context, int64_t* id, float* vector);

/* [any] Puts each row back in its list, without training or calibrating. Rows that the layout lacks
 * are skipped, and ids that no row has are dropped. So afterwards, upsert whatever was added or
 * changed since the layout was written. It fails unless the layout's dimension is `d`. */
int faiss_aps_read_layout(FaissApsReadCallback read, FaissApsRowCallback next_row, void* context,
                          int d, FaissApsIndex** out, FaissApsCall* call);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
