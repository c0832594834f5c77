// What the preload library calls in place of FAISS. The hooks are a library of their own, loaded on
// first need, so that a process which never uses FAISS never loads it.
#pragma once

#include <faiss/MetricType.h>
#include <faiss/index_io.h>

namespace faiss_aps::preload {

struct Hooks {
  faiss::Index* (*index_factory)(int, const char*, faiss::MetricType);
  faiss::Index* (*clone_index)(const faiss::Index*);
  void (*write_path)(const faiss::Index*, const char*, int);
  void (*write_file)(const faiss::Index*, FILE*, int);
  void (*write_stream)(const faiss::Index*, faiss::IOWriter*, int);
  faiss::Index* (*read_path)(const char*, int);
  faiss::Index* (*read_file)(FILE*, int);
  faiss::Index* (*read_stream)(faiss::IOReader*, int);

  /// Whether this code is FAISS's or ours. Their calls are parts of larger ones, and stay stock.
  bool (*is_inside)(const void* address);
};

}  // namespace faiss_aps::preload

extern "C" const faiss_aps::preload::Hooks faiss_aps_preload_hooks;
