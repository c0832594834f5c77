// Saving and loading an index without its vectors.
#include "api/layout.h"

#include "capi/call.h"
#include "capi/streams.h"
#include "capi/threads.h"

namespace faiss_aps::capi {
extern "C" {

int faiss_aps_has_layout(const FaissApsIndex* index) {
  return static_cast<int>(has_layout(reinterpret_cast<const faiss::Index*>(index)));
}

int faiss_aps_write_layout(const FaissApsIndex* index, FaissApsWriteCallback write, void* context,
                           FaissApsCall* call) {
  return guarded(call, [&] {
    StreamWriter writer(write, context);
    write_layout(unwrap(index), writer);
    writer.flush();
  });
}

int faiss_aps_read_layout(FaissApsReadCallback read, FaissApsRowCallback next_row, void* context,
                          int d, FaissApsIndex** out, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsIndex*& made = cleared(out);
    StreamReader reader(read, context);
    required(next_row, "next_row");
    const auto next = [&](faiss::idx_t& id, float* vector) {
      const int status = next_row(context, &id, vector);
      if (status < 0) fail("cannot load the layout: the row callback returned %d", status);
      return status > 0;
    };
    made = make_index([&] { return read_layout(reader, d, next); });
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
