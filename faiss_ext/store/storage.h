// Owns all that we keep about an index's vectors, and brings it up to date after outside edits.
#pragma once

#include <optional>

#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

class Storage : public StoreParts {
 public:
  Storage(faiss::IndexIVF& index, std::unique_ptr<Codec> its_codec);

  /// False until the index is trained, and for lists that can only be iterated.
  bool is_open() const { return store_.has_value(); }
  /// These throw unless is_open().
  const ListStore& store() const;
  ListStore& store() { return const_cast<ListStore&>(std::as_const(*this).store()); }

  /// Changes whenever whatever reads the store must be made anew.
  size_t generation() const { return generation_; }
  void set_originals(std::unique_ptr<Originals> kept);

  /// Gives each vector so many links, none of which is made yet. 0 removes them.
  void set_links(size_t degree);

  /// Whether all that a search compares is as it was added.
  bool is_lossless() const { return !codec->lossy() || (originals && originals->lossless()); }

  /// Returns about how many vectors were changed from outside.
  size_t follow_outside_edits();
  /// Forgets all that is derived. The next follow_outside_edits() derives it again.
  void close();
  void reopen();

  /// Throws unless the lists can be changed. `action` is "add", "remove" and so on.
  static void check_writable(const faiss::IndexIVF& index, const char* action);

 private:
  bool has_same_centroids() const;

  std::optional<ListStore> store_;
  size_t generation_ = 0;
};

/// Swaps plain in-memory lists that the index owns for TrackedLists. No vector is copied.
void track_lists(faiss::IndexIVF& ivf);

}  // namespace faiss_aps
