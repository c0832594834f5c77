#include "faiss_ext/store/edit_detector.h"

#include <absl/hash/hash.h>
#include <faiss/IndexFlat.h>

#include <bit>
#include <cstring>

namespace faiss_aps {

EditDetector::Frame EditDetector::frame() const {
  const faiss::InvertedLists* lists = ivf_.invlists;
  const faiss::Index* quantizer = ivf_.quantizer;
  if (lists == nullptr || quantizer == nullptr) return {};
  const auto* flat = dynamic_cast<const faiss::IndexFlat*>(quantizer);
  const float* rows = flat != nullptr && flat->ntotal > 0 ? flat->get_xb() : nullptr;
  return {
      {quantizer, quantizer->ntotal, rows, rows != nullptr ? std::bit_cast<uint32_t>(*rows) : 0},
      lists,
      typeid(*lists) == typeid(TrackedLists),
      ivf_.nlist};
}

// Reads only the index, never our own state, which another search may be bringing up to date.
uint64_t EditDetector::fingerprint() const {
  const Frame now = frame();
  uint64_t edits = 0;
  if (now.tracked) {
    // FAISS's sliding window writes straight to the lists, and may leave the count as it was. It
    // touches most lists, so a look at a few notices it, and costs a query next to nothing.
    constexpr size_t kLooks = 32;
    constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
    const auto& lists = static_cast<const TrackedLists&>(*now.lists);
    const size_t step = 1 + lists.ids.size() / kLooks;
    for (size_t list = 0; list < lists.ids.size(); list += step)
      edits = edits * kOdd + lists.ids[list].size();
    edits += lists.all_edits;
  }
  return absl::HashOf(now.centroids, now.lists, now.tracked, now.nlist, edits, ivf_.ntotal,
                      ivf_.is_trained);
}

void EditDetector::note_frame(size_t id_limit) {
  frame_ = frame();
  marks_.resize(id_limit);
}

void EditDetector::watch(const TrackedLists* tracked) {
  tracked_ = tracked;
  marks_.clear();
}

bool EditDetector::has_same_start(const ListView& list) const {
  return list.size > 0 && marks_[list.id].first_id == mark(list).first_id;
}

void EditDetector::forget(ListId list) {
  marks_[list] = {.size = SIZE_MAX};
  has_unknown_ = true;
}

EditDetector::Mark EditDetector::mark(const ListView& list) const {
  if (list.size == 0) return {};
  Mark mark{.size = list.size};
  // Mapped ids may be unaligned.
  std::memcpy(&mark.first_id, list.ids, sizeof(faiss::idx_t));
  std::memcpy(&mark.last_id, list.ids + list.size - 1, sizeof(faiss::idx_t));
  if (tracked_ != nullptr) {
    mark.codes = list.codes;
    mark.edits = tracked_->edits[list.list];
  }
  return mark;
}

}  // namespace faiss_aps
