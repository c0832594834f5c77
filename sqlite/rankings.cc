#include "sqlite/rankings.h"

#include <utility>

namespace faiss_aps::sqlite {
namespace {

// Holds over 2,500 searches at k = 100 in 384 dimensions.
constexpr size_t kRecentBytes = size_t{8} << 20;
constexpr size_t kBytesPerEntry = 128;  // its slot, and its three allocations

}  // namespace

std::shared_ptr<Ranking> Rankings::find(const std::string& key) {
  if (const auto known = recent_.find(key); known != recent_.end()) return known->second;
  const auto earlier = earlier_.extract(key);
  auto ranking = earlier ? earlier.mapped() : std::make_shared<Ranking>();
  if (recent_bytes_ > kRecentBytes) {
    earlier_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_.emplace(key, ranking);
  recent_bytes_ += kBytesPerEntry + key.size();
  count(ranking->hits.size());
  return ranking;
}

}  // namespace faiss_aps::sqlite
