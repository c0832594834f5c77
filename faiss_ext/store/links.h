// What a walk reads beside the lists: each vector's handle, its row of sketch, and its links.
#pragma once

#include <optional>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/store/codec.h"
#include "faiss_ext/store/graph.h"

namespace faiss_aps {

/// A graph whose vectors are numbered by their place in some order.
struct SavedLinks {
  static constexpr uint8_t kUnlinked = UINT8_MAX;

  std::vector<uint32_t> slots;
  std::vector<uint8_t> firm;  ///< or kUnlinked
};

/// Follows the lists. A list that is edited from outside gets new handles, and is linked again.
class Links final : public StoreListener {
 public:
  /// The codec must be told of each change first.
  Links(size_t degree, const Codec& codec, const ListIds& ids)
      : graph(degree), codec_(codec), ids_(ids) {}

  Graph graph;

  std::span<const Handle> in(size_t list) const { return lists_[ids_.id(list)]; }
  Handle at(Position position) const { return in(position.list)[position.offset]; }
  Position find(Handle vector) const { return {ids_.number(row(vector).list), row(vector).offset}; }
  /// `distances` are a query's to the centroids.
  scan::RowTable table(const float* distances) const {
    return {rows_.data(), row_bytes_, ids_.by_id().data(), distances};
  }

  /// Forgets all lists.
  void start();
  void opened(const ListView& /*list*/) override { lists_.resize(ids_.limit()); }
  void appended(const ListView& list, size_t first) override;
  void erasing(const ListView& list, size_t offset) override;
  void moved(Position from, Position to) override;

  /// `order` has every vector.
  SavedLinks save(std::span<const Position> order) const;
  /// `order` is that of save(), with nothing for a vector that is gone.
  void restore(const SavedLinks& saved, std::span<const std::optional<Position>> order);

  size_t bytes() const;

 private:
  scan::Row& row(Handle vector) const {
    return *reinterpret_cast<scan::Row*>(rows_.data() + vector * row_bytes_);
  }
  void remove(Handle vector, ListId list);

  const Codec& codec_;
  const ListIds& ids_;
  std::vector<std::vector<Handle>> lists_;  // by id
  Mapping rows_;
  size_t row_bytes_ = 0;
  Mutex mutex_;  // among concurrent calls of appended(), since growing moves the rows
};

}  // namespace faiss_aps
