// Runs our index for the Python benchmarks, in a process of its own: the FAISS that we link and
// the wheel's cannot share one. It reads a JSON command from each line, and answers with a line.
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss/utils/distances.h>
#include <faiss_aps/faiss_aps.h>
#include <malloc.h>
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/files/vector_file.h"

namespace {

using faiss_aps::idx_t;
using faiss_aps::cli::Labels;
using faiss_aps::cli::read_matrix;
using faiss_aps::cli::Vectors;
using nlohmann::json;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

template <class T>
void dump(const std::string& path, const std::vector<T>& values) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(values.data()),
             static_cast<std::streamsize>(sizeof(T) * values.size()));
}

// The child answers "fork" and the commands that follow. The parent answers the child's "exit".
json fork_and_wait() {
  const pid_t child = fork();
  int status = 0;
  if (child < 0 || (child > 0 && (waitpid(child, &status, 0) < 0 || status != 0)))
    throw std::runtime_error("the forked runner failed");
  return json::object();
}

class Runner {
 public:
  json run(const json& command) {
    omp_set_num_threads(command.value("threads", omp_get_num_procs()));
    const std::string name = command.at("command");
    if (name == "build") return build(command);
    if (name == "load") return load(command);
    if (name == "save") return save(command);
    if (name == "set") return set(command);
    if (name == "search") return search(command);
    if (name == "calibrate") return calibrate(command);
    if (name == "refill") return refill(command);
    if (name == "add") return add(command);
    if (name == "remove") return remove(command);
    if (name == "maintenance") return maintenance(command);
    if (name == "statistics") return statistics();
    if (name == "fork") return fork_and_wait();
    if (name == "exit") std::_Exit(0);
    throw std::runtime_error("unknown command " + name);
  }

 private:
  json build(const json& command) {
    index_ = nullptr;
    const Vectors base = read_matrix<float>(command.at("base"));
    const double heap = heap_bytes();
    const double start = now();
    const auto metric =
        command.at("metric") == "l2" ? faiss::METRIC_L2 : faiss::METRIC_INNER_PRODUCT;
    index_.reset(
        faiss_aps::index_factory(base.d(), command.at("index").get<std::string>().c_str(), metric));
    if (dynamic_cast<faiss_aps::IndexMaintained*>(index_.get()) != nullptr)
      set_maintenance(command);
    index_->train(base.n(), base[0]);
    const double trained = now();
    index_->add_with_ids(base.n(), base[0], command.contains("ids") ? ids(command)[0] : nullptr);
    if (dynamic_cast<faiss_aps::IndexMaintained*>(index_.get()) != nullptr)
      built_seconds_ = maintained().totals().seconds;
    return {{"seconds", now() - start},
            {"train_seconds", trained - start},
            {"heap", heap_bytes() - heap}};
  }

  json load(const json& command) {
    index_ = nullptr;
    const double heap = heap_bytes();
    const double start = now();
    index_.reset(faiss_aps::read_index(command.at("path").get<std::string>().c_str()));
    return {{"seconds", now() - start}, {"heap", heap_bytes() - heap}};
  }

  json save(const json& command) const {
    const double start = now();
    faiss_aps::write_index(index_.get(), command.at("path").get<std::string>().c_str());
    return {{"seconds", now() - start}};
  }

  json set(const json& command) {
    faiss_aps::Adaptive& adaptive = *faiss_aps::find_adaptive(index_.get()).at(0);
    adaptive.learning = command.value("learning", adaptive.learning);
    adaptive.parallel_query = command.value("parallel_query", adaptive.parallel_query);
    if (command.contains("background")) maintained().set_background(command["background"]);
    if (command.contains("geometry")) {
      faiss_aps::ProbeOptions options{faiss_aps::find_geometry(command["geometry"])};
      if (command.value("dimension", "") == "fixed")
        options.dimension = faiss_aps::DimensionSource::fixed;
      if (command.value("dimension", "") == "per_query")
        options.dimension = faiss_aps::DimensionSource::per_query;
      if (command.value("rule", "") == "quake") options.stop_rule = faiss_aps::StopRuleKind::quake;
      adaptive.set_probe_options(options);
    }
    return json::object();
  }

  json calibrate(const json& command) {
    const Vectors queries = read_matrix<float>(command.at("queries"));
    faiss_aps::calibrate(index_.get(), queries.n(), queries[0]);
    return json::object();
  }

  // Empties the index but keeps its training, then adds the rows of a file.
  json refill(const json& command) {
    (*index_).reset();
    if (command.value("rerank", false))
      faiss_aps::find_adaptive(index_.get()).at(0)->keep_originals();
    const Vectors rows = read_matrix<float>(command.at("add"));
    const double start = now();
    index_->add(rows.n(), rows[0]);
    return {{"seconds", now() - start}};
  }

  static Labels ids(const json& command) { return read_matrix<int64_t>(command.at("ids")); }
  faiss_aps::IndexMaintained& maintained() const {
    return dynamic_cast<faiss_aps::IndexMaintained&>(*index_);
  }

  json add(const json& command) {
    const Vectors rows = read_matrix<float>(command.at("add"));
    const Labels named = ids(command);
    const double start = now();
    index_->add_with_ids(rows.n(), rows[0], named[0]);
    return {{"seconds", now() - start}};
  }

  json remove(const json& command) {
    const Labels named = ids(command);
    const double start = now();
    index_->remove_ids(faiss::IDSelectorArray(named.values.size(), named[0]));
    return {{"seconds", now() - start}};
  }

  void set_maintenance(const json& command) const {
    faiss_aps::MaintenanceOptions options{.on_writes = command.value("on_writes", true)};
    if (command.contains("alpha")) options.alpha = command["alpha"];
    if (command.value("policy", "") == "none") options.policy = faiss_aps::MaintenancePolicy::none;
    if (command.value("policy", "") == "size")
      options.policy = faiss_aps::MaintenancePolicy::size_thresholds;
    maintained().set_maintenance_options(options);
  }

  json maintenance(const json& command) const {
    if (command.value("finish", false)) maintained().maintain();
    const faiss_aps::MaintenanceReport totals = maintained().totals();
    const auto latency =
        maintained().latency_table().value_or(faiss_aps::LatencyTable{{{0, 0}, {1, 0}}});
    return {
        {"seconds", totals.seconds - built_seconds_},
        {"lists", totals.lists_after},
        {"finished", totals.finished},
        {"predicted_gain", totals.predicted_gain},
        {"moved", totals.vectors_moved},
        {"actions",
         {totals.splits, totals.merges, totals.refinements, totals.compactions, totals.discarded}},
        {"latency", {latency.at(0), latency.at(1) - latency.at(0), latency.per_list}}};
  }

  // Writes labels, and for single queries their latencies, to files named after "out".
  json search(const json& command) const {
    const Vectors queries = read_matrix<float>(command.at("queries"));
    faiss_aps::SearchParametersAPS params;
    params.label = command.value("label", "");
    if (command.contains("target")) params.recall_target = command["target"];
    if (command.contains("confidence")) params.confidence = command["confidence"];
    params.nprobe = command.value("nprobe", 1);
    std::vector<uint8_t> bits;
    if (command.contains("bitmap")) {
      const Labels bytes = read_matrix<int64_t>(command["bitmap"]);
      bits.assign(bytes.values.begin(), bytes.values.end());
    }
    faiss::IDSelectorBitmap bitmap(bits.size(), bits.data());
    if (!bits.empty()) params.sel = &bitmap;

    const std::string out = command.at("out");
    Labels labels(queries.rows, command.at("k"));
    Vectors distances(labels.rows, labels.columns);
    const size_t step = command.value("single", false) ? 1 : queries.rows;
    std::vector<double> times;
    faiss::indexIVF_stats.reset();
    const double start = now();
    for (size_t row = 0; row < queries.rows; row += step) {
      index_->search(static_cast<idx_t>(step), queries[row], labels.d(), distances[row],
                     labels[row], &params);
      times.push_back(now() - start);
    }
    dump(out + ".labels", labels.values);
    dump(out + ".times", times);
    const auto n = static_cast<double>(queries.rows);
    return {{"seconds", times.back()},
            {"lists", static_cast<double>(faiss::indexIVF_stats.nlist) / n},
            {"vectors", static_cast<double>(faiss::indexIVF_stats.ndis) / n}};
  }

  json statistics() const {
    const faiss_aps::Statistics stats = faiss_aps::statistics(index_.get());
    return {{"audits", stats.audits},
            {"estimated_recall", stats.estimated_recall},
            {"audited_recall", stats.audited.mean},
            {"reranked", stats.reranked_per_query},
            {"lists", stats.lists_per_query},
            {"ceiling", stats.ceiling ? stats.ceiling->recall : 1.0F},
            {"bytes", stats.bytes.total()},
            {"simd", stats.simd}};
  }

  std::unique_ptr<faiss::Index> index_;
  double built_seconds_ = 0;  // of maintenance, during the first add
};

}  // namespace

int main() try {
  Runner runner;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << runner.run(json::parse(line)) << '\n' << std::flush;
    } catch (const faiss::FaissException& error) {
      std::cout << json{{"error", error.what()}} << '\n' << std::flush;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
