#include "capi/streams.h"

#include <algorithm>

#include "capi/call.h"

namespace faiss_aps::capi {

StreamWriter::StreamWriter(FaissApsWriteCallback write, void* context)
    : write_(required(write, "write")), context_(context) {
  name = "(stream)";
  chunk_.reserve(FAISS_APS_CHUNK_SIZE);
}

size_t StreamWriter::operator()(const void* data, size_t size, size_t items) {
  const auto* next = static_cast<const char*>(data);
  for (size_t left = size * items; left > 0;) {
    const size_t part = std::min(left, FAISS_APS_CHUNK_SIZE - chunk_.size());
    chunk_.insert(chunk_.end(), next, next + part);
    next += part;
    left -= part;
    if (chunk_.size() == FAISS_APS_CHUNK_SIZE) flush();
  }
  return items;
}

void StreamWriter::flush() {
  if (chunk_.empty()) return;
  if (const int status = write_(context_, chunk_.data(), chunk_.size()); status != 0)
    fail("cannot save the index: the write callback returned %d", status);
  chunk_.clear();
}

StreamReader::StreamReader(FaissApsReadCallback read, void* context)
    : read_(required(read, "read")), context_(context) {
  name = "(stream)";
}

size_t StreamReader::operator()(void* data, size_t size, size_t items) {
  size_t filled = 0;
  while (filled < size * items && !ended_) {
    const size_t room = std::min<size_t>(size * items - filled, FAISS_APS_CHUNK_SIZE);
    const int64_t got = read_(context_, static_cast<char*>(data) + filled, room);
    if (got < 0 || static_cast<size_t>(got) > room)
      fail("cannot load the index: the read callback returned %d, with room for %d", got, room);
    ended_ = got == 0;
    filled += got;
  }
  return size == 0 ? items : filled / size;
}

}  // namespace faiss_aps::capi
