#include "faiss_ext/search/filter_names.h"

#include <absl/crc/crc32c.h>

#include <algorithm>
#include <array>

namespace faiss_aps {
namespace {

constexpr size_t kIds = 192;
constexpr size_t kMinRun = 64;
constexpr size_t kMaxNames = 32;

// The first ids of evenly spaced lists, which most writes leave as they are.
std::vector<faiss::idx_t> telling_ids(const ListStore& store) {
  const size_t lists = store.centroids().size();
  std::vector<faiss::idx_t> ids;
  for (size_t i = 0; i < kIds; ++i) {
    const ListView view = store.open(lists > kIds ? i * lists / kIds : i % lists);
    if (i / lists < view.size) ids.push_back(view.ids[i / lists]);
  }
  return ids;
}

}  // namespace

uint32_t FilterNames::name(const Filter& filter, size_t queries, const ListStore& store,
                           uint64_t stamp) {
  std::shared_ptr<const std::vector<faiss::idx_t>> ids;
  {
    const MutexLock lock(mutex_);  // Not for longer, as the selector is the user's code.
    if (!ids_ || stamp != stamp_)
      ids_ = std::make_shared<std::vector<faiss::idx_t>>(telling_ids(store));
    stamp_ = stamp;
    ids = ids_;
  }
  std::array<uint32_t, kIds + Filter::kOverhang> passed;
  const size_t count = filter.select(*ids, passed.data());
  const uint32_t print =
      static_cast<uint32_t>(absl::ComputeCrc32c(
          {reinterpret_cast<const char*>(passed.data()), sizeof(uint32_t) * count})) |
      1;

  const MutexLock lock(mutex_);
  run_ = (print == last_ ? run_ : 0) + queries;
  last_ = print;
  if (std::ranges::find(named_, print) != named_.end()) return print;
  if (run_ < kMinRun) return 0;
  named_.push_back(print);
  if (named_.size() > kMaxNames) named_.pop_front();
  return print;
}

}  // namespace faiss_aps
