// Notices what was done to an index without us: FAISS's lists and centroids are open to all.
#pragma once

#include <faiss/IndexIVF.h>

#include <atomic>
#include <vector>

#include "faiss_ext/store/list_view.h"
#include "faiss_ext/store/tracked_lists.h"

namespace faiss_aps {

/// It looks at three scales: a quick check of the whole index, its frame, and each list. For each,
/// the store tells it when what we derive is in step.
class EditDetector {
 public:
  explicit EditDetector(const faiss::IndexIVF& ivf) : ivf_(ivf) {}

  /// Whether nothing has changed since accept(). It is quick, and safe beside any other call.
  bool is_quiet() const { return fingerprint() == accepted_; }
  /// Has no effect while a list is unknown.
  void accept() { accepted_ = has_unknown_ ? 0 : fingerprint(); }
  void distrust() { accepted_ = 0; }
  /// Changes whenever the index does.
  uint64_t stamp() const { return accepted_; }

  /// The frame is the objects that hold the centroids and the lists, and their counts.
  bool same_centroids() const { return frame().centroids == frame_.centroids; }
  bool same_frame() const { return frame() == frame_; }
  void note_frame(size_t id_limit);
  /// Starts on lists of which none has been seen. `tracked` counts their edits, and may be null.
  void watch(const TrackedLists* tracked);

  bool knows(const ListView& list) const { return marks_[list.id] == mark(list); }
  /// Whether the list begins as it did when it was last known.
  bool has_same_start(const ListView& list) const;
  /// Different lists may be noted and forgotten at the same time.
  void note(const ListView& list) { marks_[list.id] = mark(list); }
  void forget(ListId list);
  void all_lists_noted() { has_unknown_ = false; }

  size_t bytes() const { return sizeof(Mark) * marks_.size(); }

 private:
  struct Frame {
    // The quantizer, its count, its rows and the first number in those.
    std::tuple<const void*, faiss::idx_t, const void*, uint32_t> centroids;
    const faiss::InvertedLists* lists = nullptr;
    bool tracked = false;  // New lists can get the address of the old, but hardly their type too.
    size_t nlist = 0;

    friend bool operator==(const Frame&, const Frame&) = default;
  };

  // Enough of a list to notice edits that went round TrackedLists.
  struct Mark {
    size_t size = 0;
    const uint8_t* codes = nullptr;
    faiss::idx_t first_id = 0;
    faiss::idx_t last_id = 0;
    uint32_t edits = 0;

    friend bool operator==(const Mark&, const Mark&) = default;
  };

  Frame frame() const;
  uint64_t fingerprint() const;
  Mark mark(const ListView& list) const;

  const faiss::IndexIVF& ivf_;
  const TrackedLists* tracked_ = nullptr;
  Frame frame_;
  std::vector<Mark> marks_;  // by id
  std::atomic<bool> has_unknown_ = false;
  std::atomic<uint64_t> accepted_ = 0;
};

}  // namespace faiss_aps
