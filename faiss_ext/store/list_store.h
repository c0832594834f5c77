// Keeps an index's lists, their shapes and their side copy in step.
#pragma once

#include <faiss/IndexIVF.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/store/centroids.h"
#include "faiss_ext/store/codec.h"
#include "faiss_ext/store/list_shapes.h"
#include "faiss_ext/store/list_view.h"
#include "faiss_ext/store/mirrored_lists.h"

namespace faiss_aps {

struct Position {
  uint32_t list;
  uint32_t offset;

  friend auto operator<=>(const Position&, const Position&) = default;
};

/// From a direct map's entry.
inline Position unpack(faiss::idx_t place) {
  return {static_cast<uint32_t>(faiss::lo_listno(place)),
          static_cast<uint32_t>(faiss::lo_offset(place))};
}

class ListStore {
 public:
  /// Starts with no list described: see catch_up().
  ListStore(faiss::IndexIVF& ivf, Codec& codec, const std::vector<float>& centres);

  const faiss::IndexIVF& ivf() const { return ivf_; }
  const Centroids& centroids() const { return centroids_; }
  Centroids& centroids() { return centroids_; }
  const faiss::InvertedLists& lists() const { return *lists_; }
  const ListShapes& shapes() const { return shapes_; }
  const Codec& codec() const { return codec_; }
  ListView open(size_t list) const { return {*lists_, list}; }

  faiss::idx_t id_at(Position position) const {
    return lists_->get_single_id(position.list, position.offset);
  }

  void prefetch_id(Position position) const {
    if (tracked_ != nullptr && !mirror_)
      __builtin_prefetch(&tracked_->ids[position.list][position.offset]);
  }

  /// The entries whose id is selected.
  std::vector<Position> find(const faiss::IDSelector& selector) const;

  /// Up to `count` different entries, in a random but repeatable order.
  std::vector<Position> sample(size_t count) const;

  /// Whether the index still has the centroids and the lists object that this was made for.
  bool fits() const;

  /// Whether the side copy of a list can be used.
  bool is_current(const ListView& view) const { return marks_[view.list] == mark(view); }

  /// Describes anew the lists that someone else has changed. Returns about how many vectors
  /// changed.
  size_t catch_up();

  /// Appends row i of `ids` and `codes` to lists[i], or nothing at all. Returns where each went.
  std::vector<Position> append(std::span<const faiss::idx_t> lists, const faiss::idx_t* ids,
                               const uint8_t* codes);

  /// Takes entries out, and keeps the direct map right. The last of a list fills each hole.
  /// It follows appends that it must not undo, so it cannot fail: see lags(). Reorders `positions`.
  void erase(std::span<Position> positions);

  /// Whether erase() has left a list for catch_up() to describe.
  bool lags() const { return lags_; }

  /// Moves entries to other lists, with these codes, or moves none. The lists in `emptied` lose
  /// all.
  void move(std::span<const Position> from, std::span<const faiss::idx_t> to,
            const faiss::idx_t* ids, const uint8_t* codes, std::span<const uint32_t> emptied);

  /// These follow an edit of the quantizer and `nlist`. A list that is replaced must be empty.
  void add_lists();
  void replace_by_last(size_t list);
  TrackedLists& editable_lists() { return *tracked_; }

  /// Gives back the memory of lists that are all empty.
  void release();

  /// The bytes that a list holds for entries, used or not.
  size_t capacity(size_t list) const;

  /// Replaces each id by renamed(id).
  void rename(const std::function<faiss::idx_t(faiss::idx_t)>& renamed);

  void count_bytes(MemoryUse& bytes) const;

 private:
  // Enough of a list to notice edits that went round TrackedLists.
  struct Mark {
    size_t size = 0;
    const uint8_t* codes = nullptr;
    faiss::idx_t first_id = 0;
    faiss::idx_t last_id = 0;
    uint32_t edits = 0;

    friend bool operator==(const Mark&, const Mark&) = default;
  };

  static const Mark kStale;  // matches no list

  Mark mark(const ListView& view) const;
  void describe(size_t list, size_t first);
  bool forget(Position position);
  void erase_one(Position position);

  // Runs edit(i) for i in [0, n): on all threads if there is much work, and the lists allow it.
  template <class Edit>
  void for_each_list(size_t n, size_t vectors, Edit edit);

  faiss::IndexIVF& ivf_;
  const faiss::InvertedLists* theirs_;
  std::unique_ptr<MirroredLists> mirror_;  // for FastScan
  faiss::InvertedLists* lists_;            // the mirror if there is one
  TrackedLists* tracked_;
  Codec& codec_;
  Centroids centroids_;
  ListShapes shapes_;
  std::vector<Mark> marks_;
  std::vector<float> decoded_;  // scratch
  bool lags_ = false;
};

/// Swaps plain in-memory lists that the index owns for TrackedLists. No vector is copied.
void track_lists(faiss::IndexIVF& ivf);

}  // namespace faiss_aps
