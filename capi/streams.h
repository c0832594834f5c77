// The host's callbacks as FAISS's writer and reader.
#pragma once

#include <faiss/impl/io.h>

#include <vector>

#include "faiss_aps/faiss_aps_c.h"

namespace faiss_aps::capi {

/// Gathers FAISS's writes, which are of any size, into chunks.
class StreamWriter final : public faiss::IOWriter {
 public:
  StreamWriter(FaissApsWriteCallback write, void* context);
  size_t operator()(const void* data, size_t size, size_t items) override;

  /// Passes on what has gathered. Call it last.
  void flush();

 private:
  FaissApsWriteCallback write_;
  void* context_;
  std::vector<char> chunk_;
};

class StreamReader final : public faiss::IOReader {
 public:
  StreamReader(FaissApsReadCallback read, void* context);
  size_t operator()(void* data, size_t size, size_t items) override;

 private:
  FaissApsReadCallback read_;
  void* context_;
  bool ended_ = false;
};

}  // namespace faiss_aps::capi
