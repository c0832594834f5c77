#include "faiss_ext/crew.h"

#include <algorithm>

#include "faiss_ext/runtime/parallel.h"

namespace faiss_aps {

void Crew::begin(const float* query) {
  query_ = query;
  for (Member& member : members_) member.has_query = false;
}

void Crew::share(size_t n, size_t piece, absl::FunctionRef<void(Member&, size_t, size_t)> work) {
  members_.resize(std::max<size_t>(members_.size(), omp_get_max_threads()));
  const int level = omp_get_level();  // The host may call from a team of its own.
  parallel_pieces(n, piece, [&](size_t first, size_t end) {
    Member& member = members_[omp_get_level() > level ? omp_get_thread_num() : 0];
    if (!member.reader) member.reader = make_reader_();
    if (!member.has_query) member.reader->set_query(query_);
    member.has_query = true;
    work(member, first, end);
  });
}

void Crew::draft(size_t n,
                 absl::FunctionRef<void(ListReader&, size_t i, scan::Shortlist& out)> shortlist) {
  constexpr size_t kPiecesPerThread = 4;
  for (Member& member : members_) member.drafts.size = 0;
  drafts_.resize(n);
  const size_t piece = 1 + n / (kPiecesPerThread * omp_get_max_threads());
  share(n, piece, [&](Member& member, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      const size_t before = member.drafts.size;
      shortlist(*member.reader, i, member.drafts);
      drafts_[i] = {&member.drafts, before, member.drafts.size};
    }
  });
}

void Crew::take(size_t i, scan::Shortlist& out) const {
  const auto& [in, first, end] = drafts_[i];
  out.reserve(end - first);
  for (size_t at = first; at < end; ++at) out.push(in->lower[at], in->error[at], in->offset[at]);
}

std::span<const float> Crew::keys(size_t n, Locate locate) {
  constexpr size_t kAhead = 4;
  keys_.resize(n);
  // In a row, these reach the other cores far sooner than what `locate` reads would.
  spots_.resize(n);
  for (size_t i = 0; i < n; ++i) spots_[i] = locate(i);
  share(n, 1 + (n - 1) / omp_get_max_threads(), [&](Member& member, size_t first, size_t end) {
    for (size_t i = first, fetched = first; i < end; ++i) {
      for (; fetched < std::min(end, i + kAhead); ++fetched)
        member.reader->prefetch(*spots_[fetched].view, spots_[fetched].offset);
      keys_[i] = member.reader->key(*spots_[i].view, spots_[i].offset);
    }
  });
  return keys_;
}

}  // namespace faiss_aps
