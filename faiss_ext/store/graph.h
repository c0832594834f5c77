// The links between vectors, which are named by handles, and the life of a handle.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/store/mapping.h"

namespace faiss_aps {

/// A name that a vector keeps while it lives, through other writes and maintenance.
using Handle = uint32_t;

/// Each vector has `degree` slots. The first are firm links; then come spare ones, nearest first,
/// which give way to firm ones. An empty slot holds the vector's own handle.
class Graph {
 public:
  explicit Graph(size_t degree) : degree_(degree) {}

  size_t degree() const { return degree_; }
  /// All handles are below this.
  size_t limit() const { return states_.size(); }
  bool is_alive(Handle vector) const { return states_[vector] <= State::linked; }
  std::span<const Handle> links(Handle vector) const { return {slots(vector), degree_}; }
  size_t firm(Handle vector) const { return firm_[vector]; }

  /// Vectors that links may not lead to yet. It may also hold some that have gone.
  std::span<const Handle> unlinked() const { return unlinked_; }
  /// Vectors that have lost a quarter of their links. The same holds.
  std::span<const Handle> worn() const { return worn_; }
  bool is_unlinked(Handle vector) const { return states_[vector] == State::unlinked; }
  bool is_waiting(Handle vector) const { return states_[vector] < State::linked; }

  /// After this, so many calls of add() cannot fail.
  void reserve(size_t more);
  Handle add();
  void remove(Handle vector) noexcept;
  /// Takes back one of the latest add()s, to which nothing can link.
  void take_back(Handle vector) noexcept;
  void set_links(Handle vector, std::span<const Handle> links, size_t firm) noexcept;
  /// Ends a vector's wait. Others must now link to it.
  void mark_linked(Handle vector) noexcept { states_[vector] = State::linked; }
  /// Drops from the ends of unlinked() and worn() those that no longer wait.
  void trim_queues() noexcept;
  /// The same, from anywhere in unlinked().
  void purge_queues() noexcept;

  /// Takes out links to removed vectors, as far as the removals since the last call pay for.
  void sweep();
  bool needs_sweep() const { return owed_ > 0; }

  size_t bytes() const;

 private:
  // A removed vector's handle is free once the sweep has passed it twice, and so every link once.
  enum class State : uint8_t { unlinked, worn, linked, removed, passed, free };
  static constexpr Handle kNone = UINT32_MAX;

  Handle* slots(Handle vector) const {
    return reinterpret_cast<Handle*>(slots_.data()) + vector * degree_;
  }
  void release(Handle vector) noexcept;
  void drop_dead_links(Handle vector);

  size_t degree_;
  Mapping slots_;
  std::vector<State> states_;
  std::vector<uint8_t> firm_;
  std::vector<Handle> unlinked_;
  std::vector<Handle> worn_;
  Handle free_ = kNone;  // its first slot holds the next
  Handle cursor_ = 0;    // of the sweep
  size_t owed_ = 0;      // vectors to sweep
};

}  // namespace faiss_aps
