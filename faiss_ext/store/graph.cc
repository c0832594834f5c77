#include "faiss_ext/store/graph.h"

#include <algorithm>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/scan/aligned.h"

namespace faiss_aps {
namespace {

// A removal pays for sweeping this many vectors. So under 1/64 of the links lead nowhere, and under
// 1/32 of the handles wait to be free.
constexpr size_t kSweptPerRemoval = 64;

}  // namespace

void Graph::reserve(size_t more) {
  const size_t most = limit() + more;
  if (most >= kNone) fail("an index with links holds at most %d vectors", kNone - 1);
  slots_.grow_to(most * degree_ * sizeof(Handle));
  scan::reserve_sparingly(states_, most);
  scan::reserve_sparingly(firm_, most);
  scan::reserve_sparingly(unlinked_, unlinked_.size() + more);
}

Handle Graph::add() {
  Handle vector = free_;
  if (vector == kNone) {
    vector = limit();
    states_.emplace_back();
    firm_.emplace_back();
  } else {
    free_ = *slots(vector);
  }
  states_[vector] = State::unlinked;
  set_links(vector, {}, 0);
  unlinked_.push_back(vector);
  return vector;
}

void Graph::remove(Handle vector) noexcept {
  states_[vector] = State::removed;
  owed_ = std::min(owed_ + kSweptPerRemoval, 2 * limit());
}

void Graph::release(Handle vector) noexcept {
  states_[vector] = State::free;
  *slots(vector) = std::exchange(free_, vector);
}

void Graph::take_back(Handle vector) noexcept {
  release(vector);
  trim_queues();
}

void Graph::set_links(Handle vector, std::span<const Handle> links, size_t firm) noexcept {
  std::fill(std::ranges::copy(links, slots(vector)).out, slots(vector + 1), vector);
  firm_[vector] = firm;
}

void Graph::trim_queues() noexcept {
  while (!unlinked_.empty() && !is_unlinked(unlinked_.back())) unlinked_.pop_back();
  while (!worn_.empty() && states_[worn_.back()] != State::worn) worn_.pop_back();
  constexpr size_t kKept = 4096;  // A bulk write's queue is freed, and a small one's is not.
  for (std::vector<Handle>* queue : {&unlinked_, &worn_}) {
    if (queue->empty() && queue->capacity() > kKept) std::vector<Handle>().swap(*queue);
  }
}

void Graph::purge_queues() noexcept {
  std::erase_if(unlinked_, [this](Handle vector) { return !is_unlinked(vector); });
  trim_queues();
}

void Graph::drop_dead_links(Handle vector) {
  const std::span own(slots(vector), degree_);
  const auto is_gone = [this](Handle other) { return !is_alive(other); };
  if (std::ranges::none_of(own, is_gone)) return;
  firm_[vector] -= std::ranges::count_if(own.first(firm_[vector]), is_gone);
  std::ranges::fill(std::ranges::remove_if(own, is_gone), vector);
  if (states_[vector] == State::linked && own[degree_ - degree_ / 4 - 1] == vector) {
    worn_.push_back(vector);
    states_[vector] = State::worn;
  }
}

void Graph::sweep() {
  for (; owed_ > 0; --owed_, cursor_ = (cursor_ + 1) % limit()) {
    if (is_alive(cursor_)) {
      drop_dead_links(cursor_);
    } else if (states_[cursor_] == State::removed) {
      states_[cursor_] = State::passed;
    } else if (states_[cursor_] == State::passed) {
      release(cursor_);
    }
  }
}

size_t Graph::bytes() const {
  return sizeof(Handle) * (limit() * degree_ + unlinked_.capacity() + worn_.capacity()) +
         states_.capacity() + firm_.capacity();
}

}  // namespace faiss_aps
