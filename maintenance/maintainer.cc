#include "maintenance/maintainer.h"

#include <absl/cleanup/cleanup.h>

#include <boost/unordered/unordered_flat_set.hpp>

#include "faiss_aps/cancel.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/searching.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

void check_new(const faiss::DirectMap& map, std::span<const idx_t> ids) {
  boost::unordered_flat_set<idx_t> seen;
  for (const idx_t id : ids) {
    if (map.hashtable.contains(id) || !seen.insert(id).second)
      fail("id %d is in use already. Nothing was changed", id);
  }
}

}  // namespace

Maintainer::Maintainer(faiss::IndexIVF& ivf, faiss::Index& outer)
    : outer_(outer), core_(maintenance::core_to_maintain(ivf, attachment_)) {
  ivf.set_direct_map_type(faiss::DirectMap::Hashtable);
  outer_.ntotal = ivf.ntotal;
  outer_.is_trained = ivf.is_trained;  // It can do without, but wrappers train only what says no.
  core_.observer = &history_;
}

Maintainer::~Maintainer() {
  core_.batches.deferred().serve_with(nullptr);
  background_.reset();
  core_.observer = nullptr;
}

void Maintainer::choose_nlist() {
  const WriterLock only_writer(lock_);
  buffer_.automatic_nlist = true;
  outer_.is_trained = outer_.is_trained || !core_.storage.codec->lossy();
}

void Maintainer::prepare() {
  const WriterLock only_writer(lock_);
  core_.refresh();
  pacer_.scheduler.install(core_.recalibration.advance(INFINITY));
}

void Maintainer::read(absl::FunctionRef<void(Core&)> work) {
  const ThreadLimit limit(settings().max_threads);  // for the pre-training buffer's sake
  const ReaderLock among_readers(lock_);
  work(holder());
}

void Maintainer::under_writer_lock(absl::FunctionRef<void()> work) {
  const WriterLock only_writer(lock_);
  work();
}

void Maintainer::exclusively(absl::FunctionRef<void()> work) {
  const WriterLock only_writer(lock_);
  const ExclusiveLock alone(lock_);
  work();
}

// `change` returns the number of vectors that it wrote, and so does this. If the index awaits
// training, and `training` is enough for that, it is trained first.
size_t Maintainer::write(absl::FunctionRef<size_t(Core&)> change, std::span<const float> training) {
  const ThreadLimit limit(settings().max_threads);
  size_t written = 0;
  {
    const ExclusiveLock alone(lock_);
    const absl::Cleanup publish = [this]() ABSL_SHARED_LOCKS_REQUIRED(lock_) {
      holder().prepare();
      outer_.ntotal = holder().ivf.ntotal;
    };
    if (buffer_.can_close_with(training.size() / outer_.d)) buffer_.close(training);
    written = change(buffer_.holder());
    outer_.is_trained = true;
  }
  after_write(written);
  return written;
}

// The write is done, so a failure here must not make it look undone. The next pass tries again.
void Maintainer::after_write(size_t written) noexcept try {
  if (buffer_.is_open()) {
    if (!buffer_.can_close_with(buffer_.holder().ivf.ntotal)) return;
    const ExclusiveLock alone(lock_);
    buffer_.close();
  }
  pacer_.earn(written);
  background_ && background_->running() ? background_->wake() : pacer_.spend(written);
} catch (const std::exception& error) {
  pacer_.note_failure(error);
}

void Maintainer::train(idx_t n, const float* x) {
  check_vectors(n, x, outer_.d, "train on");
  const WriterLock only_writer(lock_);
  write([](Core&) { return 0; }, std::span(x, n * outer_.d));
}

void Maintainer::add(idx_t n, const float* x, const idx_t* ids, IfPresent if_present) {
  const WriterLock only_writer(lock_);
  put(n, x, ids, if_present);
}

void Maintainer::put(idx_t n, const float* x, const idx_t* ids, IfPresent if_present) {
  const bool replace = if_present == IfPresent::replace || if_present == IfPresent::required;
  check_vectors(n, x, outer_.d, replace ? "upsert" : "add");
  if (replace && n > 0 && ids == nullptr) fail("upsert needs an id for each vector");
  const ThreadLimit limit(settings().max_threads);
  core_.refresh();
  buffer_.is_open() ? check_before_training(core_.ivf, n, x) : pacer_.scheduler.make_room(n, x);
  // The buffer does not know that an index with originals will take each id only once.
  const bool must_be_new = if_present == IfPresent::refuse ||
                           (!replace && buffer_.is_open() && core_.storage.originals != nullptr);
  if (must_be_new && ids != nullptr) check_new(buffer_.holder().ivf.direct_map, std::span(ids, n));
  const auto change = [&](Core& core) {
    replace ? writing::update(core, n, ids, x, if_present == IfPresent::required)
            : writing::add(core, n, x, ids);
    return n;
  };
  write(change, std::span(x, n * outer_.d));
}

size_t Maintainer::remove(const faiss::IDSelector& selector) {
  const WriterLock only_writer(lock_);
  return write([&](Core& core) { return writing::remove(core, selector); });
}

void Maintainer::merge_from(Maintainer& other, idx_t add_id) {
  // In a fixed order, or two opposite merges would wait for each other.
  const auto [first, second] = std::minmax({this, &other}, std::less());
  const WriterLock one(first->lock_);
  const WriterLock both(second->lock_);
  lock_.assert_writer();
  other.lock_.assert_writer();
  outer_.check_compatible_for_merge(other.outer_);
  std::vector<idx_t> ids;
  std::vector<float> vectors;
  maintenance::export_vectors(other.buffer_.holder(), ids, vectors);
  for (idx_t& id : ids) id = shifted_id(id, add_id);
  put(std::ssize(ids), vectors.data(), ids.data(), IfPresent::refuse);
  const CancelScope too_late(nullptr);
  other.write([](Core& core) { return writing::remove(core, faiss::IDSelectorAll()); });
}

void Maintainer::reset() {
  const WriterLock only_writer(lock_);
  write([this](Core& core) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_.writer) {
    writing::reset(core);
    pacer_.scheduler.forget();
    return 0;
  });
}

MaintenanceReport Maintainer::maintain(const MaintainOptions& options) {
  if (options.seconds && !(*options.seconds >= 0))
    fail("the time budget is %g seconds, and must be 0 or more", *options.seconds);
  const ThreadLimit limit(settings().max_threads);
  for (maintenance::Pass pass{options};;) {
    const WriterLock only_writer(lock_);  // Writers get their turn between rounds.
    if (!pacer_.advance(pass, buffer_.holder())) return std::move(pass.report);
  }
}

bool Maintainer::background_step() noexcept {
  const ThreadLimit alone(1);  // The other cores are for searches.
  const WriterLock only_writer(lock_);
  try {
    return !buffer_.is_open() && pacer_.run_in_background();
  } catch (const std::exception& error) {
    pacer_.note_failure(error);
    return false;
  }
}

// Each audit is a reader by itself, so a write waits no longer than for any other search.
void Maintainer::background_audits() noexcept try {
  const ThreadLimit alone(1);
  for (const DeferredAudit& audit : core_.batches.deferred().take()) {
    const ReaderLock among_readers(lock_);
    searching::audit(core_, audit);
  }
} catch (const std::exception& error) {
  const WriterLock only_writer(lock_);
  pacer_.note_failure(error);
}

void Maintainer::set_background(bool on) {
  auto swapped = on ? std::make_unique<Background>([this] { return background_step(); },
                                                   [this] { background_audits(); })
                    : nullptr;
  // The old thread may be waiting for the lock, so it is joined after the lock is let go.
  const WriterLock only_writer(lock_);
  const ExclusiveLock alone(lock_);
  background_.swap(swapped);
  core_.batches.deferred().serve_with(background_.get());
}

MaintainerState Maintainer::state() {
  lock_.assert_writer();
  MaintainerState state{pacer_.scheduler.state, buffer_.automatic_nlist, pacer_.graph.options};
  buffer_.save(state);
  return state;
}

void Maintainer::restore(MaintainerState state) {
  if (state.automatic_nlist) choose_nlist();
  const WriterLock only_writer(lock_);
  buffer_.restore(state);
  pacer_.scheduler.state = std::move(state.scheduler);
  pacer_.graph.options = state.graph;
  outer_.is_trained = outer_.is_trained || !state.waiting_ids.empty();
  outer_.ntotal = buffer_.holder().ivf.ntotal;
}

}  // namespace faiss_aps
