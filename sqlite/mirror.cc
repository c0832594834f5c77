#include "sqlite/mirror.h"

#include <algorithm>
#include <bit>
#include <ctime>

#include "sqlite/drift.h"
#include "sqlite/loading.h"

namespace faiss_aps::sqlite {
namespace {

// So few rows or changes are indexed in moments. An index of fewer is not saved, and so no stored
// centroid is the mean of only a handful of rows.
constexpr int64_t kFew = 1024;

// A save is due once one row in this many has changed, so its cost for each change is constant. A
// layout is far smaller than a whole index.
constexpr int64_t kRowsPerChangeOfLayout = 32;
constexpr int64_t kRowsPerChangeOfWhole = 8;

// A whole index holds its rows' codes. Once a row is erased, a save is due after this long.
constexpr int64_t kErasedSeconds = 3600;

// The log keeps this many entries, and one more for every few rows, so that other connections can
// follow it past a save.
constexpr int64_t kMinKept = 4 * kFew;
constexpr int64_t kRowsPerKept = 8;

// Codes are trained again after a change for every two rows, or sooner if one row in 64 is a
// misfit, which costs about 0.01 of recall. Looking for those reads every rowid, so it waits for
// one change in 32 rows. Each cost is thus constant for each change.
constexpr int64_t kRowsPerChangeOfTraining = 2;
constexpr int64_t kRowsPerMisfit = 64;
constexpr int64_t kRowsPerChangeOfCheck = 32;
constexpr int64_t kMinChangesPerCheck = 128;

}  // namespace

FaissApsIndex* Mirror::current() {
  const Change newest = store_.newest_change();
  const bool is_current = index_ && !followed_.empty() && followed_.back().seq == newest.seq &&
                          followed_.back().nonce == newest.nonce;
  if (!is_current) rankings_ = {};
  if (!is_current && !follow(newest) && !load(newest)) rebuild();
  if (!stale_.empty()) {
    std::ranges::sort(stale_);
    stale_.erase(std::ranges::unique(stale_).begin(), stale_.end());
    refresh_rows(index_.get(), store_, options_, stale_);
    stale_ = {};
  }
  return index_.get();
}

// Notes the rows that differ. Returns false if that is unknown, or starting again is quicker.
bool Mirror::follow(const Change& newest) {
  if (!index_) return false;
  const int64_t oldest = store_.oldest_seq();
  while (!followed_.empty() && followed_.front().seq < oldest) followed_.pop_front();
  const auto is_logged = [this](const Change& change) { return store_.has_change(change); };
  if (followed_.empty()) return false;
  const auto undone = is_logged(followed_.back())
                          ? followed_.end()
                          : std::ranges::partition_point(followed_, is_logged);
  if (undone == followed_.begin()) return false;
  const int64_t shared_seq = std::prev(undone)->seq;
  // The codes may have been trained again by another connection, or on rows that were rolled back.
  if (options_.has_trained_codes && (oldest > trained_seq_ || shared_seq < trained_seq_))
    return false;
  const int64_t differences = (followed_.end() - undone) + (newest.seq - shared_seq);
  if (differences > std::max(kFew, faiss_aps_ntotal(index_.get()) / 2)) return false;

  const std::vector<Change> done = store_.changes_after(shared_seq);
  for (auto change = undone; change != followed_.end(); ++change) stale_.push_back(change->id);
  for (const Change& change : done) stale_.push_back(change.id);
  followed_.erase(undone, followed_.end());
  followed_.insert(followed_.end(), done.begin(), done.end());
  return true;
}

// Returns false if no saved index is worth having.
bool Mirror::load(const Change& newest) {
  index_ = nullptr;
  const State state = store_.state();
  if (state.saved_form == SavedForm::none || newest.seq - state.saved_seq > state.saved_rows)
    return false;
  Index index = load_index(store_, options_, state.saved_form);
  saved_is_damaged_ = index == nullptr;
  if (saved_is_damaged_) return false;
  adopt(std::move(index), state.saved_seq);
  trained_seq_ = store_.oldest_seq();
  ++loads_;
  return true;
}

void Mirror::rebuild() {
  index_ = nullptr;
  trained_seq_ = store_.newest_change().seq;
  adopt(build_index(store_, options_), trained_seq_);
  ++builds_;
}

void Mirror::begin_writing() {
  if (options_.has_trained_codes) checked_seq_ = store_.newest_change().seq;
}

void Mirror::train_if_due() {
  if (!options_.has_trained_codes) return;
  const int64_t newest = store_.newest_change().seq;
  const int64_t known_rows =
      std::max(store_.state().saved_rows, index_ ? faiss_aps_ntotal(index_.get()) : 0);
  // Checks fall on multiples of a step, so that connections which each write little share them.
  const int64_t step = std::max<int64_t>(
      kMinChangesPerCheck, std::bit_floor<uint64_t>(known_rows / kRowsPerChangeOfCheck));
  const bool is_check = newest / step != checked_seq_ / step;
  if (is_check && codes_are_stale(newest)) rebuild();
  checked_seq_ = newest;
}

bool Mirror::codes_are_stale(int64_t newest_seq) {
  const FaissApsIndex* index = current();
  const int64_t rows = faiss_aps_ntotal(index);
  const int64_t changes = newest_seq - trained_seq_;
  if (changes >= std::max(kFew, rows / kRowsPerChangeOfTraining)) return true;
  const double allowed = static_cast<double>(rows) / kRowsPerMisfit;
  return changes > 0 && count_misfits(index, store_, options_, trained_seq_) > allowed;
}

void Mirror::adopt(Index index, int64_t holds_seq) {
  const std::vector<Change> log = store_.changes_after(-1);
  followed_.assign(log.begin(), log.end());
  stale_.clear();
  rankings_ = {};
  for (const Change& change : log) {
    if (change.seq > holds_seq) stale_.push_back(change.id);
  }
  index_ = std::move(index);
}

bool Mirror::save_is_due(const State& state) {
  const int64_t rows_per_change =
      state.saved_form == SavedForm::whole ? kRowsPerChangeOfWhole : kRowsPerChangeOfLayout;
  const bool has_newer_codes = options_.has_trained_codes && state.saved_form != SavedForm::none &&
                               trained_seq_ > state.saved_seq && index_;
  return saved_is_damaged_ || has_newer_codes ||
         (state.erased_at != 0 && state.erased_at <= std::time(nullptr) - kErasedSeconds) ||
         store_.newest_change().seq - state.saved_seq >=
             std::max(kFew, state.saved_rows / rows_per_change);
}

// In an order that leaves the tables right at every step, as a failure may not roll them back.
void Mirror::save() {
  const FaissApsIndex* index = current();
  State state{.saved_seq = followed_.back().seq, .saved_rows = faiss_aps_ntotal(index)};
  store_.set_state({});
  store_.clear_index();
  if (state.saved_rows >= kFew) state.saved_form = save_index(index, store_);
  store_.set_state(state);
  const int64_t oldest = options_.has_trained_codes
                             ? trained_seq_
                             : state.saved_seq - kMinKept - state.saved_rows / kRowsPerKept;
  store_.forget_changes_before(oldest);
  while (followed_.front().seq < oldest) followed_.pop_front();
  saved_is_damaged_ = false;
}

}  // namespace faiss_aps::sqlite
