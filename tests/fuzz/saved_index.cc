// Fuzzes what follows the stock index in a file. The checksum would stop nearly every random
// change, so the input is a list of edits to a good file, whose checksum is then made right.
// The file must be refused with a message, or give an index that can be used.
#include <faiss_aps/faiss_aps.h>
#include <fuzzer/FuzzedDataProvider.h>

#include <array>
#include <iterator>
#include <memory>
#include <vector>

#include "cli/evaluation/mixture.h"
#include "faiss_ext/io/cbor.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/io/index_format.h"
#include "tests/fuzz/require.h"

namespace faiss_aps {
namespace {

using Bytes = std::vector<uint8_t>;
using IndexPtr = std::unique_ptr<faiss::Index>;
constexpr int kD = 4;

struct File {
  IndexPtr stock;
  std::array<Bytes, 3> sections;  // the kind, the engine's state and the maintainer's
  Bytes originals;                // or links
};

// Most of a state is long tables, which would make each run slow and show nothing new.
Bytes shortened(const Bytes& section) {
  constexpr size_t kQueries = 60;
  CoreState state = decode_core(section);
  for (probe::Row& row : state.calibration.by_k) row.outcomes.keep_last(kQueries);
  if (state.ways) {
    for (probe::Row& row : state.ways->model.calibration.by_k) row.outcomes.keep_last(kQueries);
    // Lists look so costly that searches walk.
    for (probe::WayCosts& row : state.ways->model.costs) row.logs = {30, 1, 30, 1, 30, 1};
    state.ways->choices.clear();
  }
  for (probe::Evidence& evidence : state.learned.streams) evidence.keep_last(kQueries);
  if (state.fidelity.standing.queries.size() > kQueries)
    state.fidelity.standing.queries.resize(kQueries);
  return encode_state(state);
}

File good_file(const char* description, faiss::MetricType metric, size_t n) {
  const cli::Vectors x = cli::Mixture(kD).draw(n, 1);
  const IndexPtr index(faiss_aps::index_factory(kD, description, metric));
  index->train(x.n(), x[0]);
  index->add(x.n(), x[0]);
  std::vector<float> distances(n);
  std::vector<idx_t> labels(n);
  index->search(x.n(), x[0], 1, distances.data(), labels.data());
  faiss::VectorIOWriter writer;
  faiss_aps::write_index(index.get(), &writer);
  faiss::VectorIOReader reader;
  reader.data = writer.data;
  File file;
  file.stock = read_envelope(reader, 0, [&](IndexPtr& /*stock*/, faiss::IOReader& in) {
    constexpr size_t kFooter = 32;
    for (Bytes& section : file.sections) section = read_section(in);
    for (uint8_t byte = 0; in(&byte, 1, 1) == 1;) file.originals.push_back(byte);
    file.originals.resize(file.originals.size() - kFooter);
  });
  file.sections[1] = shortened(file.sections[1]);
  return file;
}

void edit_bytes(FuzzedDataProvider& input, Bytes& bytes) {
  const auto at = input.ConsumeIntegralInRange<size_t>(0, bytes.size());
  const Bytes patch = input.ConsumeBytes<uint8_t>(input.ConsumeIntegralInRange<size_t>(0, 9));
  bytes.resize(patch.empty() ? at : std::max(bytes.size(), at + patch.size()));
  std::ranges::copy(patch, bytes.begin() + static_cast<ptrdiff_t>(at));
}

// Walks down to some field, and changes it in a way that its type mostly allows.
void edit_value(FuzzedDataProvider& input, cbor::Value& value) {
  const auto choice = input.ConsumeIntegral<uint8_t>();
  if (value.is_structured() && !value.empty()) {
    const auto child = std::next(value.begin(), static_cast<ptrdiff_t>(choice % value.size()));
    if (choice < 240) {
      edit_value(input, *child);
    } else if (choice % 2 == 0 && value.is_array()) {
      value.push_back(cbor::Value(*child));
    } else {
      value.erase(child);
    }
  } else if (value.is_binary()) {
    edit_bytes(input, value.get_binary());
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_number_float()) {
    value = std::bit_cast<float>(input.ConsumeIntegral<uint32_t>());
  } else {
    value = input.ConsumeIntegral<int64_t>() >> (choice % 64);
  }
}

Bytes edited(FuzzedDataProvider& input, const File& good) {
  std::array<Bytes, 3> sections = good.sections;
  Bytes originals = good.originals;
  for (int edits = input.ConsumeIntegralInRange(0, 3); edits > 0; --edits) {
    Bytes& state = sections[input.ConsumeIntegralInRange<size_t>(1, sections[2].empty() ? 1 : 2)];
    auto value = cbor::decode<cbor::Value>(state);
    edit_value(input, value);
    state = cbor::encode(std::move(value));
  }
  const auto raw = input.ConsumeIntegral<uint8_t>() % 16;
  if (raw >= 1 && raw <= 3) edit_bytes(input, sections[raw - 1]);
  if (raw == 4) edit_bytes(input, originals);
  faiss::VectorIOWriter writer;
  write_envelope(writer, *good.stock, [&](faiss::IOWriter& out) {
    for (const Bytes& section : sections) write_section(out, section);
    write_bytes(out, originals.data(), originals.size());
  });
  if (raw == 5) {  // the footer itself
    Bytes tail(writer.data.end() - 40, writer.data.end());
    edit_bytes(input, tail);
    writer.data.resize(writer.data.size() - 40);
    std::ranges::copy(tail, std::back_inserter(writer.data));
  }
  return writer.data;
}

void use(faiss::Index& index) {
  static const cli::Vectors x = cli::Mixture(kD).draw(3, 2);
  std::array<float, 15> distances{};
  std::array<idx_t, 15> labels{};
  for (const idx_t k : {1, 5}) index.search(x.n(), x[0], k, distances.data(), labels.data());
  statistics(&index);
  index.add(x.n(), x[0]);
  index.remove_ids(faiss::IDSelectorRange(0, 2));
  set_recall_target(&index, 0.5F);
  if (dynamic_cast<IndexMaintained*>(&index) != nullptr) maintain(&index, {.dry_run = true});
}

}  // namespace
}  // namespace faiss_aps

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace faiss_aps;
  static const std::array files{good_file("IVF8,APS", faiss::METRIC_L2, 600),
                                good_file("IVF8,PQ2x4np,APS", faiss::METRIC_INNER_PRODUCT, 600),
                                good_file("IVF8,PQ2x4np,APS,Rerank(SQ8)", faiss::METRIC_L2, 600),
                                good_file("Maintain,IVF8_HNSW4,APS", faiss::METRIC_L2, 600),
                                good_file("IVF8,APS,Links8", faiss::METRIC_L2, 600),
                                good_file("Maintain,IVF8,SQ8", faiss::METRIC_L2, 20)};
  FuzzedDataProvider input(data, size);
  faiss::VectorIOReader reader;
  reader.data = edited(input, files[input.ConsumeIntegralInRange<size_t>(0, files.size() - 1)]);
  try {
    use(*IndexPtr(faiss_aps::read_index(&reader)));
  } catch (const faiss::FaissException& error) {
    require(error.what()[0] != '\0');
  }
  return 0;
}
