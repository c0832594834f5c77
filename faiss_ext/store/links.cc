#include "faiss_ext/store/links.h"

#include <cmath>
#include <cstring>

#include "faiss_ext/error.h"

namespace faiss_aps {

void Links::start() {
  graph = Graph(graph.degree());
  lists_.clear();
  rows_ = Mapping();
  row_bytes_ = scan::Row::bytes(codec_.row_width());
}

void Links::remove(Handle vector, ListId list) {
  if (row(vector).list != list) return;  // It only stands in for a vector that has moved.
  graph.remove(vector);
  std::memset(&row(vector), 0, row_bytes_);
  row(vector).term = NAN;
}

void Links::appended(const ListView& list, size_t first) {
  const MutexLock lock(mutex_);
  std::vector<Handle>& own = lists_[list.id];
  for (; own.size() > first; own.pop_back()) remove(own.back(), list.id);
  if (list.size == 0) {
    std::vector<Handle>().swap(own);
    return;
  }
  graph.reserve(list.size - first);
  rows_.grow_to((graph.limit() + list.size - first) * row_bytes_);
  scan::reserve_sparingly(own, list.size);
  while (own.size() < list.size) {
    own.push_back(graph.add());
    row(own.back()) = {NAN, 0, list.id, static_cast<uint32_t>(own.size() - 1)};
  }
  codec_.encode_rows(list, first, [&](size_t offset) -> scan::Row& { return row(own[offset]); });
}

void Links::erasing(const ListView& list, size_t offset) {
  std::vector<Handle>& own = lists_[list.id];
  const Handle gone = std::exchange(own[offset], own.back());
  row(own.back()).offset = offset;
  own.pop_back();
  remove(gone, list.id);
}

// The vector keeps its handle, with the row that was just made. The new handle leaves instead.
void Links::moved(Position from, Position to) {
  std::vector<Handle>& source = lists_[ids_.id(from.list)];
  Handle& spare = lists_[ids_.id(to.list)][to.offset];
  if (from.offset >= source.size()) return;  // The list is not in step, and will be announced anew.
  std::memcpy(&row(source[from.offset]), &row(spare), row_bytes_);
  graph.take_back(spare);
  std::swap(source[from.offset], spare);
}

SavedLinks Links::save(std::span<const Position> order) const {
  std::vector<uint32_t> numbers(graph.limit());
  for (uint32_t i = 0; i < order.size(); ++i) numbers[at(order[i])] = i;
  SavedLinks saved;
  saved.slots.reserve(order.size() * graph.degree());
  for (const Position position : order) {
    const Handle vector = at(position);
    saved.firm.push_back(graph.is_unlinked(vector) ? SavedLinks::kUnlinked : graph.firm(vector));
    for (const Handle other : graph.links(vector))
      saved.slots.push_back(numbers[graph.is_alive(other) ? other : vector]);
  }
  return saved;
}

void Links::restore(const SavedLinks& saved, std::span<const std::optional<Position>> order) {
  const size_t degree = graph.degree();
  if (saved.firm.size() != order.size() || saved.slots.size() != order.size() * degree ||
      std::ranges::any_of(saved.slots, [&](uint32_t number) { return number >= order.size(); }))
    fail("the saved state is damaged: its links do not fit its vectors");
  constexpr Handle kGone = UINT32_MAX;
  std::vector<Handle> handles;
  handles.reserve(order.size());
  for (const auto& position : order) handles.push_back(position ? at(*position) : kGone);
  std::vector<Handle> links;
  for (size_t i = 0; i < order.size(); ++i) {
    if (handles[i] == kGone || saved.firm[i] == SavedLinks::kUnlinked) continue;
    links.clear();
    size_t firm = 0;
    for (size_t slot = 0; slot < degree; ++slot) {
      const Handle other = handles[saved.slots[i * degree + slot]];
      if (other == kGone || other == handles[i]) continue;
      links.push_back(other);
      firm += static_cast<size_t>(slot < saved.firm[i]);
    }
    graph.set_links(handles[i], links, firm);
    graph.mark_linked(handles[i]);
  }
  graph.purge_queues();
}

size_t Links::bytes() const {
  size_t sum = graph.bytes() + graph.limit() * row_bytes_;
  for (const std::vector<Handle>& own : lists_)
    sum += sizeof(decltype(lists_)::value_type) + sizeof(Handle) * own.capacity();
  return sum;
}

}  // namespace faiss_aps
