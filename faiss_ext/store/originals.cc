#include "faiss_ext/store/originals.h"

#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <ranges>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/narrow_floats.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

Originals::Originals(size_t d, Precision precision)
    : d_(d), width_(static_cast<size_t>(precision)) {
  if (width_ != 1 && width_ != 2 && width_ != 4)
    fail("precision %d is not one of fp32, fp16 and sq8", width_);
}

Originals::Originals(size_t d, OriginalsCallback callback)
    : d_(d), width_(0), callback_(std::move(callback)) {}

size_t Originals::record_bytes() const {
  return lossless() ? d_ * width_ : scan::narrowed_bytes(d_, width_);
}

const uint8_t* Originals::find(idx_t id) const {
  if (ids_are_slots_) return static_cast<size_t>(id) < ids_.size() ? record(id) : nullptr;
  const auto slot = slots_.find(id);
  return slot != slots_.end() ? record(slot->second) : nullptr;
}

const float* Originals::get(idx_t id, float* buffer) const {
  if (from_host()) {
    if (!callback_)
      fail("this index re-ranks with the host's vectors: call supply_originals() after loading it");
    callback_(id, buffer);
    if (!is_usable(buffer, d_)) fail("the host supplied a vector for id %d that is not finite", id);
    return buffer;
  }
  const uint8_t* bytes = find(id);
  if (bytes == nullptr) return nullptr;
  if (!lossless()) {
    scan::widen_vector(bytes, centre_.data(), d_, width_, buffer);
  } else if (reinterpret_cast<uintptr_t>(bytes) % alignof(float) == 0) {
    return reinterpret_cast<const float*>(bytes);
  } else {
    std::memcpy(buffer, bytes, record_bytes());  // A mapped file.
  }
  return buffer;
}

void Originals::prefetch(idx_t id) const {
  if (const uint8_t* bytes = find(id)) scan::prefetch(bytes, record_bytes());
}

void Originals::check_new(std::span<const idx_t> ids) const {
  boost::unordered_flat_set<idx_t> seen;
  for (size_t row = 0; !from_host() && row < ids.size(); ++row) {
    if (slots_.contains(ids[row]) || !seen.insert(ids[row]).second) {
      fail(
          "cannot add id %d, in row %d: it is in use, and re-ranking keeps one vector for each id. "
          "Remove or update it. Nothing was changed",
          ids[row], row);
    }
  }
}

void Originals::reserve(size_t more, const std::vector<float>& centre) {
  if (from_host()) return;
  if (ids_.empty()) centre_ = centre;
  const size_t needed = ids_.size() + more;
  const size_t room = std::max(needed, ids_.size() + ids_.size() / 4);
  if (needed * record_bytes() > records_.size()) records_.resize(room * record_bytes());
  if (needed > ids_.capacity()) ids_.reserve(room);
  if (needed <= slots_.max_load()) return;
  // Removals use up a table's room too, and only a new table gets that back.
  decltype(slots_) larger;
  larger.reserve(room);
  larger.insert(slots_.begin(), slots_.end());
  slots_ = std::move(larger);
}

void Originals::put(idx_t id, const float* x) {
  if (from_host()) return;
  const auto [slot, is_new] = slots_.try_emplace(id, ids_.size());
  if (is_new) ids_.push_back(id);
  ids_are_slots_ = ids_are_slots_ && static_cast<size_t>(id) == slot->second;
  if (lossless()) {
    std::memcpy(record(slot->second), x, record_bytes());
  } else {
    scan::narrow_vector(x, centre_.data(), d_, width_, record(slot->second));
  }
}

void Originals::erase(idx_t id) {
  const auto entry = slots_.find(id);
  if (entry == slots_.end()) return;
  const size_t hole = entry->second;
  ids_are_slots_ = false;
  std::memmove(record(hole), record(ids_.size() - 1), record_bytes());
  slots_[ids_.back()] = hole;
  ids_[hole] = ids_.back();
  ids_.pop_back();
  slots_.erase(id);
  if (const size_t used = ids_.size() * record_bytes(); 2 * used < records_.size())
    records_.resize(used + used / 4);
}

void Originals::index_ids() {
  slots_.clear();  // It keeps its table, so nothing here can fail.
  for (size_t slot = 0; slot < ids_.size(); ++slot) slots_[ids_[slot]] = slot;
  ids_are_slots_ =
      std::ranges::equal(ids_, std::views::iota(idx_t{0}, static_cast<idx_t>(ids_.size())));
}

void Originals::rename(const std::function<idx_t(idx_t)>& renamed) {
  std::ranges::transform(ids_, ids_.begin(), renamed);
  index_ids();
}

void Originals::clear() {
  ids_ = std::vector<idx_t>();
  slots_ = decltype(slots_)();
  ids_are_slots_ = true;
  if (!from_host()) records_.resize(0);
}

void Originals::move_to_folder(const std::string& folder) {
  Mapping moved = Mapping::in_folder(folder);
  moved.resize(ids_.size() * record_bytes());
  std::copy_n(records_.data(), ids_.size() * record_bytes(), moved.data());
  records_ = std::move(moved);
}

std::unique_ptr<Originals> Originals::clone() const {
  auto copy = std::make_unique<Originals>(d_, callback_);
  copy->width_ = width_;
  copy->reserve(ids_.size(), centre_);
  std::copy_n(records_.data(), ids_.size() * record_bytes(), copy->records_.data());
  copy->ids_ = ids_;
  copy->index_ids();
  return copy;
}

size_t Originals::bytes() const {
  return (records_.in_memory() ? records_.size() : 0) + sizeof(idx_t) * ids_.capacity() +
         slots_.bucket_count() * (1 + sizeof(decltype(slots_)::value_type));
}

void Originals::prepare_write(const char* action) {
  if (records_.read_only())
    fail("cannot %s: the originals are mapped from the index's file. Call map_originals() first",
         action);
  records_.unshare();
}

}  // namespace faiss_aps
