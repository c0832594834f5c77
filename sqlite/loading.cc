#include "sqlite/loading.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {
namespace {

// Bounds the memory that rows take on their way in. The first batch trains the index.
constexpr size_t kBatchBytes = size_t{512} << 20;

using Limits = std::numeric_limits<int64_t>;

// Gives every row as the index wants it.
class Rows {
 public:
  Rows(Store& store, const Options& options)
      : store_(store),
        options_(options),
        scan_(store.scan(true, false)),
        row_(scan_, Limits::min(), Limits::max()) {}

  bool next(int64_t& id, float* out) {
    if (!row_.step()) return false;
    const std::span vector(out, options_.dim);
    id = row_.integer(0);
    store_.decode(id, row_.bytes(1), vector);
    fit_to_index(vector, options_);
    return true;
  }

 private:
  Store& store_;
  const Options& options_;
  Statement scan_;
  Run row_;
};

// Gathers rows, and writes them to an index in large batches.
class Batch {
 public:
  using Write = decltype(&faiss_aps_upsert);

  Batch(FaissApsIndex* index, Store& store, Write write)
      : index_(index), call_(store), write_(write) {}

  void add(int64_t id, std::span<const float> vector) {
    if ((vectors_.size() + vector.size()) * sizeof(float) > kBatchBytes) flush();
    ids_.push_back(id);
    vectors_.insert(vectors_.end(), vector.begin(), vector.end());
  }

  void flush() {
    if (ids_.empty()) return;
    call_(write_, index_, std::ssize(ids_), vectors_.data(), ids_.data());
    ids_.clear();
    vectors_.clear();
  }

 private:
  FaissApsIndex* index_;
  Call call_;
  Write write_;
  std::vector<int64_t> ids_;
  std::vector<float> vectors_;
};

// What the callbacks of one load read from.
struct Source {
  Call call;
  Run chunks;
  Rows rows;
  std::string_view rest;  // of the current chunk

  Source(Store& store, const Options& options)
      : call(store), chunks(store.index_chunks()), rows(store, options) {}

  static int64_t read(void* context, void* bytes, size_t capacity) {
    auto& self = *static_cast<Source*>(context);
    return self.call.in_callback([&] {
      if (self.rest.empty() && self.chunks.step()) self.rest = self.chunks.bytes(0);
      const size_t count = self.rest.copy(static_cast<char*>(bytes), capacity);
      self.rest.remove_prefix(count);
      return static_cast<int64_t>(count);
    });
  }

  static int next_row(void* context, int64_t* id, float* vector) {
    auto& self = *static_cast<Source*>(context);
    return self.call.in_callback([&] { return static_cast<int>(self.rows.next(*id, vector)); });
  }
};

struct Sink {
  Store& store;
  Call call;

  static int write(void* context, const void* bytes, size_t size) {
    auto& self = *static_cast<Sink*>(context);
    return self.call.in_callback([&] {
      self.store.append_to_index({static_cast<const char*>(bytes), size});
      return 0;
    });
  }
};

int faiss_metric(const Options& options) {
  return options.metric == Metric::l2 ? FAISS_APS_METRIC_L2 : FAISS_APS_METRIC_INNER_PRODUCT;
}

}  // namespace

Index empty_index(const Options& options) {
  Call call;
  FaissApsIndex* made = nullptr;
  call(faiss_aps_index_factory, &made, options.dim, options.index.c_str(), faiss_metric(options));
  Index index(made);
  call(faiss_aps_set_max_threads, made, options.threads);
  if (options.recall) call(faiss_aps_set_recall_target, made, *options.recall);
  if (options.confidence) call(faiss_aps_set_confidence, made, *options.confidence);
  return index;
}

Index build_index(Store& store, const Options& options) {
  Index index = empty_index(options);
  Batch batch(index.get(), store, faiss_aps_add_with_ids);
  std::vector<float> vector(options.dim);
  // The first batch is spread over the whole table, whose rows may be in any order.
  const size_t stride = 1 + store.count() / (kBatchBytes / (vector.size() * sizeof(float)));
  const auto add_rows = [&](bool of_first_batch) {
    Rows rows(store, options);
    size_t position = 0;
    for (int64_t id = 0; rows.next(id, vector.data()); ++position) {
      if ((position % stride == 0) == of_first_batch) batch.add(id, vector);
    }
    batch.flush();
  };
  add_rows(true);
  if (stride > 1) add_rows(false);
  return index;
}

Index load_index(Store& store, const Options& options, SavedForm form) try {
  Source source(store, options);
  FaissApsIndex* made = nullptr;
  if (form == SavedForm::layout) {
    source.call(faiss_aps_read_layout, Source::read, Source::next_row, &source, options.dim, &made);
  } else {
    source.call(faiss_aps_read_index_stream, Source::read, &source, &made);
  }
  Index index(made);
  if (faiss_aps_d(made) != options.dim || faiss_aps_metric_type(made) != faiss_metric(options))
    refuse("it has another dimension or metric");
  source.call(faiss_aps_set_max_threads, made, options.threads);
  return index;
} catch (const std::invalid_argument& error) {
  sqlite3_log(SQLITE_WARNING, "faiss_aps: rebuilding the index of \"%w\": %s", store.name().c_str(),
              error.what());
  return nullptr;
}

void refresh_rows(FaissApsIndex* index, Store& store, const Options& options,
                  std::span<const int64_t> ids) {
  Batch batch(index, store, faiss_aps_upsert);
  std::vector<int64_t> gone;
  std::vector<float> vector(options.dim);
  for (const int64_t id : ids) {
    if (store.get(id, vector)) {
      fit_to_index(vector, options);
      batch.add(id, vector);
    } else {
      gone.push_back(id);
    }
  }
  batch.flush();
  if (gone.empty()) return;
  Call call(store);
  FaissApsFilter* made = nullptr;
  call(faiss_aps_filter_ids, &made, gone.size(), gone.data());
  const Filter filter(made);
  call(faiss_aps_remove_ids, index, made, nullptr);
}

SavedForm save_index(const FaissApsIndex* index, Store& store) {
  Sink sink{store, Call(store)};
  const bool has_layout = faiss_aps_has_layout(index) != 0;
  sink.call(has_layout ? faiss_aps_write_layout : faiss_aps_write_index_stream, index, Sink::write,
            &sink);
  return has_layout ? SavedForm::layout : SavedForm::whole;
}

}  // namespace faiss_aps::sqlite
