// Readers that do the heavy steps of one query on all threads.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "faiss_ext/codec.h"

namespace faiss_aps {

using MakeReader = std::function<std::unique_ptr<ListReader>()>;

/// Reusable. It starts no thread and makes no reader until it is given work.
class Crew {
 public:
  struct Spot {
    const ListView* view;
    uint32_t offset;
  };
  using Locate = absl::FunctionRef<Spot(size_t i)>;

  explicit Crew(MakeReader make_reader) : make_reader_(std::move(make_reader)) {}

  void begin(const float* query);

  /// Calls shortlist(reader, i, out) for each i in [0, n), and keeps what it appends.
  void draft(size_t n,
             absl::FunctionRef<void(ListReader&, size_t i, scan::Shortlist& out)> shortlist);

  /// Appends draft i.
  void take(size_t i, scan::Shortlist& out) const;

  /// The keys of n vectors. They last until the next call.
  std::span<const float> keys(size_t n, Locate locate);

 private:
  struct alignas(64) Member {
    std::unique_ptr<ListReader> reader;
    bool has_query = false;
    scan::Shortlist drafts;
  };

  struct Draft {
    const scan::Shortlist* in;
    size_t first;
    size_t end;
  };

  void share(size_t n, size_t piece, absl::FunctionRef<void(Member&, size_t, size_t)> work);

  MakeReader make_reader_;
  const float* query_ = nullptr;
  std::vector<Member> members_;
  std::vector<Draft> drafts_;
  std::vector<Spot> spots_;
  std::vector<float> keys_;
};

}  // namespace faiss_aps
