// Saving and loading by path, file, buffer and stream.
#include <absl/cleanup/cleanup.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <span>
#include <system_error>

#include "capi/call.h"
#include "capi/streams.h"
#include "capi/threads.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::capi {
namespace {

static_assert(FAISS_APS_IO_MMAP == faiss::IO_FLAG_MMAP);

// Grows by realloc, which moves the pages of a large block and does not copy them.
struct BufferWriter final : faiss::IOWriter {
  std::unique_ptr<char, decltype(&std::free)> bytes{nullptr, std::free};
  size_t used = 0;
  size_t capacity = 0;

  size_t operator()(const void* data, size_t size, size_t items) override {
    const size_t count = size * items;
    if (used + count > capacity) resize(2 * (used + count));
    std::copy_n(static_cast<const char*>(data), count, bytes.get() + used);
    used += count;
    return items;
  }

  void resize(size_t size) {
    char* old = bytes.release();
    auto* moved = static_cast<char*>(std::realloc(old, size));
    bytes.reset(moved != nullptr ? moved : old);
    if (moved == nullptr) throw std::bad_alloc();
    capacity = size;
  }
};

int64_t read_from_span(void* context, void* bytes, size_t capacity) {
  auto& rest = *static_cast<std::span<const char>*>(context);
  const size_t count = std::min(capacity, rest.size());
  std::copy_n(rest.data(), count, static_cast<char*>(bytes));
  rest = rest.subspan(count);
  return static_cast<int64_t>(count);
}

int save(const FaissApsIndex* handle, FaissApsCall* call,
         absl::FunctionRef<void(const faiss::Index*)> write) {
  return guarded(call, [&] {
    const ThreadLimit limit(max_threads(unwrap(handle)));
    write(&unwrap(handle));
  });
}

int load(FaissApsIndex** out, FaissApsCall* call, absl::FunctionRef<faiss::Index*()> read) {
  return guarded(call, [&] {
    FaissApsIndex*& made = cleared(out);
    made = make_index(read);
  });
}

}  // namespace

extern "C" {

int faiss_aps_write_index_fname(const FaissApsIndex* index, const char* path, FaissApsCall* call) {
  return save(index, call, [&](const faiss::Index* from) { faiss_aps::write_index(from, path); });
}

int faiss_aps_read_index_fname(const char* path, int io_flags, FaissApsIndex** out,
                               FaissApsCall* call) {
  return load(out, call, [&] { return faiss_aps::read_index(path, io_flags); });
}

int faiss_aps_write_index(const FaissApsIndex* index, FILE* file, FaissApsCall* call) {
  return save(index, call, [&](const faiss::Index* from) {
    faiss::FileIOWriter writer(required(file, "file"));
    faiss_aps::write_index(from, &writer);
    if (std::fflush(file) != 0)
      fail("cannot save the index: %s", std::generic_category().message(errno));
  });
}

int faiss_aps_read_index(FILE* file, int io_flags, FaissApsIndex** out, FaissApsCall* call) {
  return load(out, call, [&] {
    faiss::FileIOReader reader(required(file, "file"));
    return faiss_aps::read_index(&reader, io_flags);
  });
}

int faiss_aps_write_index_buffer(const FaissApsIndex* index, void** bytes, size_t* size,
                                 FaissApsCall* call) {
  return save(index, call, [&](const faiss::Index* from) {
    *required(bytes, "bytes") = nullptr;
    *required(size, "size") = 0;
    BufferWriter writer;
    faiss_aps::write_index(from, &writer);
    writer.resize(writer.used);
    *size = writer.used;
    *bytes = writer.bytes.release();
  });
}

int faiss_aps_read_index_buffer(const void* bytes, size_t size, FaissApsIndex** out,
                                FaissApsCall* call) {
  return load(out, call, [&] {
    std::span<const char> rest(static_cast<const char*>(required(bytes, "bytes")), size);
    StreamReader reader(read_from_span, &rest);
    reader.name = "(buffer)";
    return faiss_aps::read_index(&reader);
  });
}

void faiss_aps_buffer_free(void* bytes) { std::free(bytes); }

int faiss_aps_write_index_stream(const FaissApsIndex* index, FaissApsWriteCallback write,
                                 void* context, FaissApsCall* call) {
  return save(index, call, [&](const faiss::Index* from) {
    StreamWriter writer(write, context);
    faiss_aps::write_index(from, &writer);
    writer.flush();
  });
}

int faiss_aps_read_index_stream(FaissApsReadCallback read, void* context, FaissApsIndex** out,
                                FaissApsCall* call) {
  return load(out, call, [&] {
    StreamReader reader(read, context);
    return faiss_aps::read_index(&reader);
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
