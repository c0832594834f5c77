// The entries of an index's lists. Each change to them is made here, and announced once.
#pragma once

#include <faiss/IndexIVF.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "faiss_ext/store/codec.h"
#include "faiss_ext/store/edit_detector.h"
#include "faiss_ext/store/links.h"
#include "faiss_ext/store/list_shapes.h"
#include "faiss_ext/store/mirrored_lists.h"
#include "faiss_ext/store/originals.h"

namespace faiss_aps {

/// From a direct map's entry.
inline Position unpack(faiss::idx_t place) {
  return {static_cast<uint32_t>(faiss::lo_listno(place)),
          static_cast<uint32_t>(faiss::lo_offset(place))};
}

/// What outlives a ListStore, which is made anew when the centroids or the lists are replaced.
struct StoreParts {
  faiss::IndexIVF& ivf;
  std::unique_ptr<Codec> codec;
  std::unique_ptr<Originals> originals;  ///< null unless the index re-ranks
  std::vector<float> routing_centroids;  ///< see Centroids; empty until the lists are reshaped
  ListIds ids;
  std::unique_ptr<Links> links;  ///< null unless the index has them
  EditDetector detector{ivf};
};

/// Reads and changes entries, and keeps the direct map, the lists' shapes and its listeners in
/// step.
class ListStore {
 public:
  /// Starts with no entry announced: see announce_outside_edits().
  explicit ListStore(StoreParts& parts);

  const faiss::IndexIVF& ivf() const { return ivf_; }
  const Centroids& centroids() const { return centroids_; }
  const faiss::InvertedLists& lists() const { return *lists_; }
  const ListIds& ids() const { return parts_.ids; }
  const ListShapes& shapes() const { return shapes_; }
  const Codec& codec() const { return *parts_.codec; }
  const Originals* originals() const { return parts_.originals.get(); }
  const Links* links() const { return parts_.links.get(); }

  ListView open(size_t list) const { return {*lists_, list, parts_.ids.id(list)}; }
  faiss::idx_t id_at(Position position) const {
    return lists_->get_single_id(position.list, position.offset);
  }
  void prefetch_id(Position position) const {
    if (tracked_ != nullptr && !mirror_)
      __builtin_prefetch(&tracked_->ids[position.list][position.offset]);
  }

  /// An entry's original if there is one, and otherwise what its code stands for. It may be
  /// written to `buffer`.
  const float* vector(const ListView& view, size_t offset, float* buffer) const {
    const float* x = originals() != nullptr ? originals()->get(view.ids[offset], buffer) : nullptr;
    return x != nullptr ? x : codec().decode(view, offset, buffer);
  }
  void copy_vector(Position position, float* out) const;

  /// The entries whose id is selected.
  std::vector<Position> find(const faiss::IDSelector& selector) const;
  /// Numbers the entries through all lists: where each list starts, and then their count.
  std::vector<size_t> list_starts() const;
  static Position position_of(size_t number, std::span<const size_t> starts);
  /// All entries, by those numbers.
  std::vector<Position> positions() const;
  /// Up to `count` different entries, in a random but repeatable order.
  std::vector<Position> sample(size_t count) const;

  /// Whether what is kept beside a list can be used.
  bool is_current(const ListView& view) const { return detector_.knows(view); }
  /// Whether a copy of the lists, if we read one, still has as many entries as the index.
  bool is_in_step() const { return !mirror_ || std::cmp_equal(shapes_.vectors(), ivf_.ntotal); }
  /// Announces anew the lists that someone else has changed. Returns about how many vectors
  /// changed.
  size_t announce_outside_edits();

  /// Adds row i of `ids` and `codes` to lists[i], or nothing at all.
  void insert(std::span<const faiss::idx_t> lists, const faiss::idx_t* ids, const uint8_t* codes);
  /// Takes entries out. The last of a list fills each hole. It follows appends that it must not
  /// undo, so it cannot fail, but may leave a list for announce_outside_edits(). Reorders
  /// `positions`.
  void erase(std::span<Position> positions);
  /// Moves entries to other lists, with these codes, or moves none. The lists in `emptied` lose
  /// all.
  void move(std::span<const Position> from, std::span<const faiss::idx_t> to,
            const faiss::idx_t* ids, const uint8_t* codes, std::span<const uint32_t> emptied);
  /// Replaces each id by renamed(id).
  void rename(const std::function<faiss::idx_t(faiss::idx_t)>& renamed);

  /// The bytes that a list holds for entries, used or not.
  size_t capacity(size_t list) const;
  void count_bytes(MemoryUse& bytes) const;

 private:
  friend class ListEditor;

  std::vector<Position> append(std::span<const faiss::idx_t> lists, const faiss::idx_t* ids,
                               const uint8_t* codes);
  void open_lists(size_t first);
  void announce(size_t list, size_t first);
  bool announce_erasure(Position position);
  void erase_entry(Position position);
  void remap(faiss::idx_t id, Position from, std::optional<Position> to);

  StoreParts& parts_;
  faiss::IndexIVF& ivf_;
  EditDetector& detector_;
  std::unique_ptr<MirroredLists> mirror_;  // for FastScan
  faiss::InvertedLists* lists_;            // the mirror if there is one
  TrackedLists* tracked_;
  Centroids centroids_;
  ListShapes shapes_;
  std::vector<StoreListener*> listeners_;
  std::vector<float> decoded_;  // scratch
};

}  // namespace faiss_aps
