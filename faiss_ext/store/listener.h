// How the store announces a change to its lists. All data beside the lists follows these calls.
#pragma once

#include "faiss_ext/position.h"
#include "faiss_ext/store/list_view.h"

namespace faiss_aps {

/// If a call throws, its list is not trusted until it has been announced anew, from entry 0.
class StoreListener {
 public:
  virtual ~StoreListener() = default;

  /// The list is new, or has a new centroid. Its id may be that of a list that was dropped.
  virtual void opened(const ListView& list) = 0;
  /// The entries from `first` on are new, and any that stood there before are gone. Different
  /// lists may be announced at the same time.
  virtual void appended(const ListView& list, size_t first) = 0;
  /// The entry is about to go, and the list's last one to take its place.
  virtual void erasing(const ListView& list, size_t offset) = 0;
  /// The entry just appended at `to` is the vector at `from`, where it is about to go.
  virtual void moved(Position /*from*/, Position /*to*/) {}
};

}  // namespace faiss_aps
