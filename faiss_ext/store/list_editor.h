// Changes the set of lists and their centroids, for which FAISS has no interface.
#pragma once

#include <faiss/IndexFlat.h>

#include "faiss_ext/store/storage.h"

namespace faiss_aps {

/// New lists are numbered on from nlist. Then entries move. Then the dropped lists go.
struct Reshape {
  static constexpr uint32_t kNoParent = UINT32_MAX;

  std::vector<float> routing_centroids;  ///< of the new lists
  std::vector<uint32_t>
      parents;  ///< of the new lists, whose encoding centroid they keep if codes need one
  std::vector<Position> from;
  std::vector<faiss::idx_t> to;
  std::vector<uint32_t> dropped;  ///< descending; all of their entries must move
};

/// Whether codes can move only between lists that have the same encoding centroid.
bool codes_keep_centroid(const Storage& storage);
/// Whether the codes of one list can move to another.
bool share_codes(const Storage& storage, size_t a, size_t b);

/// Edits one index's lists. It holds no state of its own.
class ListEditor {
 public:
  explicit ListEditor(Storage& storage) : storage_(storage), ivf_(storage.ivf) {}

  /// Only before training.
  void set_nlist(size_t nlist);

  /// Returns the lists' ids, by the numbers that `change` uses. Each step leaves every vector in
  /// exactly one list, so a failure loses only the steps after it.
  std::vector<ListId> reshape(const Reshape& change);

  /// The new quantizer must hold the same centroids.
  void swap_quantizer(std::unique_ptr<faiss::Index> quantizer);

  /// The lists whose centroid would give away one of these entries, which are about to be removed.
  std::vector<uint32_t> lists_centred_on(std::span<const Position> positions) const;
  /// Gives such a list a centroid that does not, once they are gone.
  void replace_centroid(size_t list);

  /// Gives back the memory of an index that has become empty.
  void release();

 private:
  faiss::IndexFlat& editable_quantizer();
  void add_lists(const Reshape& change);
  void move_entries(const Reshape& change);
  void drop_list(size_t list);
  std::vector<float> other_centroid(size_t list) const;

  Storage& storage_;
  faiss::IndexIVF& ivf_;
};

}  // namespace faiss_aps
