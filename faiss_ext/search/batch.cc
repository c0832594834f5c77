#include "faiss_ext/search/batch.h"

#include <faiss/impl/AuxIndexStructures.h>

#include <algorithm>
#include <thread>

#include "faiss_aps/cancel.h"
#include "faiss_ext/runtime/parallel.h"

namespace faiss_aps {
namespace {

// FAISS's global counters, which its own searches update without any lock.
void count_in_faiss(size_t& counter, size_t more) {
  std::atomic_ref(counter).fetch_add(more, std::memory_order_relaxed);
}

}  // namespace

void BatchRunner::run(Batch batch, probe::Controller& controller, const Fidelity& fidelity,
                      Sink sink) {
  const ListStore& store = storage_.store();
  const size_t d = store.ivf().d;
  Request& request = batch.request;
  std::optional<Filter> filter;
  if (batch.selector != nullptr) {
    request.scan.filter = &filter.emplace(*batch.selector);
    request.scan.filter_name =
        filter_names_.name(*filter, batch.n, store, storage_.detector.stamp());
    request.scan.batch = batch.n > 1 ? ++batches_ : 0;
  }
  const auto threads = static_cast<size_t>(omp_get_max_threads());
  constexpr size_t kWorthThreads = size_t{1} << 20;  // coordinates
  const bool shared = batch.n == 1 && threads > 1 && request.reads_all(store) &&
                      store.shapes().vectors() * d >= kWorthThreads;

  constexpr size_t kMaxPiece = 16;
  const size_t piece = std::clamp<size_t>(batch.n / (4 * threads), 1, kMaxPiece);
  const auto caller = std::this_thread::get_id();
  parallel_pieces(batch.n, piece, [&](size_t first, size_t end) {
    // FAISS's callback is not made for many threads.
    if (std::this_thread::get_id() == caller) faiss::InterruptCallback::check();
    if (batch.n > 1) CancelScope::check();
    size_t lists = 0;
    size_t vectors = 0;
    searchers_.lend([&](Searcher& searcher) {
      searcher.expect({batch.queries + first * d, batch.queries + end * d});
      for (size_t row = first; row < end; ++row) {
        Account& account = searcher.account();
        if (shared) {
          run_shared(batch, controller, sink, account);
        } else {
          sink(row, run_one(batch, row, controller, searcher));
        }
        QueryStats& stats = account.stats;
        if (account.estimate_weight > 0)
          stats.estimated_recall = fidelity.restate(batch.k, stats.estimated_recall);
        monitor_.record(account, request.label, batch.k, batch.target);
        if (batch.stats != nullptr) batch.stats[row] = stats;
        lists += stats.lists;
        vectors += stats.vectors_read;
      }
    });
    count_in_faiss(faiss::indexIVF_stats.nq, end - first);
    count_in_faiss(faiss::indexIVF_stats.nlist, lists);
    count_in_faiss(faiss::indexIVF_stats.ndis, vectors);
  });
}

std::span<const Hit> BatchRunner::run_one(const Batch& batch, size_t row,
                                          probe::Controller& controller, Searcher& searcher) {
  const size_t d = storage_.ivf.d;
  const std::span query(batch.queries + row * d, d);
  Request request = batch.request;
  // A selector does not outlive its call, so its audits cannot wait.
  if (request.mode == probe::Mode::learning && batch.selector == nullptr && deferred_.has_room())
    request.mode = probe::Mode::deferring;
  const auto hits = searcher.search(controller, query.data(), request, batch.stats != nullptr);
  if (searcher.account().owes_audit) deferred_.push(query, request);
  return hits;
}

void BatchRunner::audit(const DeferredAudit& audit, probe::Controller& controller) {
  searchers_.lend([&](Searcher& searcher) {
    searcher.search(controller, audit.query.data(), audit.request, false);
    if (searcher.account().stats.audited_recall)
      monitor_.record_audit(searcher.account(), audit.request.label);
  });
}

// One exact query on all threads: each searches its share of the lists.
void BatchRunner::run_shared(const Batch& batch, probe::Controller& controller, Sink sink,
                             Account& sum) {
  const auto parts = static_cast<size_t>(omp_get_max_threads());
  std::vector<std::vector<Hit>> hits(parts);
  std::vector<Account> accounts(parts);
  parallel_for(parts, [&](size_t part) {
    Request request = batch.request;
    request.share = {part, parts};
    searchers_.lend([&](Searcher& searcher) {
      const auto found = searcher.search(controller, batch.queries, request, true);
      hits[part].assign(found.begin(), found.end());
      accounts[part] = searcher.account();
    });
  });
  sum = accounts[0];
  for (size_t part = 1; part < parts; ++part) {
    hits[0].insert(hits[0].end(), hits[part].begin(), hits[part].end());
    for (const auto count : {&QueryStats::lists, &QueryStats::vectors_read, &QueryStats::reranked})
      sum.stats.*count += accounts[part].stats.*count;
  }
  const float sign = storage_.store().centroids().by_direction() ? -1 : 1;
  std::ranges::sort(hits[0], {},
                    [&](Hit hit) { return std::pair(sign * hit.distance, hit.position); });
  if (!batch.request.wanted.is_range()) hits[0].resize(std::min(hits[0].size(), batch.k));
  sink(0, hits[0]);
}

}  // namespace faiss_aps
