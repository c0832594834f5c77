// The three sources of reference vectors: the lists, a refinement, and a file.
#include "cli/evaluation/reference.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "api/support.h"
#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

// The vectors of the inverted lists, decoded.
class StoredVectors final : public Reference {
 public:
  StoredVectors(const faiss::IndexIVF& ivf, const LabelMap& label_map)
      : ivf_(ivf), label_map_(label_map) {}

  void scan(Visit visit) const override {
    const std::span<const LabelMap::Entry> all = label_map_.entries();
    const size_t step = rows_per_block(ivf_.d);
    for (size_t first = 0; first < all.size(); first += step) {
      const auto entries = all.subspan(first, std::min(step, all.size() - first));
      std::vector<idx_t> labels(entries.size());
      std::ranges::transform(entries, labels.begin(), &LabelMap::Entry::label);
      visit(decode(entries), labels);
    }
  }

  Vectors fetch(std::span<const idx_t> labels) const override {
    std::vector<LabelMap::Entry> entries;
    for (const idx_t label : labels) entries.push_back(label_map_.find(label).front());
    return decode(entries);
  }

 private:
  Vectors decode(std::span<const LabelMap::Entry> entries) const {
    Vectors rows(entries.size(), ivf_.d);
    for (size_t i = 0; i < entries.size(); ++i)
      ivf_.reconstruct_from_offset(entries[i].list, entries[i].offset, rows[i]);
    return rows;
  }

  const faiss::IndexIVF& ivf_;
  const LabelMap& label_map_;
};

// The vectors that an IndexRefine re-ranks with.
class RefiningVectors final : public Reference {
 public:
  explicit RefiningVectors(const faiss::Index& store) : store_(store) {}

  void scan(Visit visit) const override {
    const auto step = static_cast<idx_t>(rows_per_block(store_.d));
    for (idx_t first = 0; first < store_.ntotal; first += step) {
      std::vector<idx_t> labels(std::min(step, store_.ntotal - first));
      std::iota(labels.begin(), labels.end(), first);
      Vectors block(labels.size(), store_.d);
      store_.reconstruct_n(first, block.n(), block[0]);
      visit(block, labels);
    }
  }

  Vectors fetch(std::span<const idx_t> labels) const override {
    Vectors rows(labels.size(), store_.d);
    store_.reconstruct_batch(rows.n(), labels.data(), rows[0]);
    return rows;
  }

 private:
  const faiss::Index& store_;
};

// The original vectors, from a file that the user names.
class FileVectors final : public Reference {
 public:
  FileVectors(VectorFile file, std::vector<idx_t> ids, bool normalise, const LabelMap& label_map)
      : file_(std::move(file)), ids_(std::move(ids)), normalise_(normalise), label_map_(label_map) {
    rows_.reserve(ids_.size());
    for (size_t row = 0; row < ids_.size(); ++row) {
      if (!rows_.emplace(ids_[row], row).second)
        reject("the id %d comes again at row %d: each original needs its own", ids_[row], row);
    }
    for (const LabelMap::Entry& entry : label_map.entries()) row_of(entry.label);
  }

  // Rows that were never added, or have been removed, are left out.
  void scan(Visit visit) const override {
    const size_t step = rows_per_block(file_.columns());
    for (size_t first = 0; first < file_.rows(); first += step) {
      std::vector<size_t> kept;
      std::vector<idx_t> labels;
      for (size_t row = first; row < std::min(first + step, file_.rows()); ++row) {
        const idx_t label = ids_.empty() ? static_cast<idx_t>(row) : ids_[row];
        if (label_map_.find(label).empty()) continue;
        kept.push_back(row - first);
        labels.push_back(label);
      }
      if (kept.empty()) continue;
      Vectors block = read(first, step);
      for (size_t i = 0; i < kept.size(); ++i) {
        if (i < kept[i]) std::copy_n(block[kept[i]], block.columns, block[i]);
      }
      block.rows = labels.size();
      block.values.resize(block.rows * block.columns);
      visit(block, labels);
    }
  }

  Vectors fetch(std::span<const idx_t> labels) const override {
    // In the file's order, so that a compressed chunk is unpacked once.
    std::vector<std::pair<size_t, size_t>> order(labels.size());
    for (size_t i = 0; i < labels.size(); ++i) order[i] = {row_of(labels[i]), i};
    std::ranges::sort(order);
    Vectors rows(labels.size(), file_.columns());
    for (const auto& [row, i] : order) std::ranges::copy(read(row, 1).values, rows[i]);
    return rows;
  }

 private:
  size_t row_of(idx_t label) const {
    if (const auto found = rows_.find(label); found != rows_.end()) return found->second;
    if (ids_.empty() && label >= 0 && std::cmp_less(label, file_.rows())) return label;
    reject("the index holds the id %d, which is none of the %d rows of \"%s\": %s", label,
           file_.rows(), file_.name(),
           ids_.empty() ? "if ids are not row numbers, pass them with --ids" : "check --ids");
  }

  Vectors read(size_t first, size_t count) const {
    Vectors rows = file_.read<float>(first, count);
    if (normalise_) faiss_aps::normalise(rows.rows, rows[0], rows.columns);
    return rows;
  }

  VectorFile file_;
  std::vector<idx_t> ids_;
  absl::flat_hash_map<idx_t, size_t> rows_;
  bool normalise_;
  const LabelMap& label_map_;
};

}  // namespace

std::unique_ptr<Reference> stored_vectors(const IndexDescription& parts,
                                          const LabelMap& label_map) {
  if (parts.quantizer != parts.ivf->quantizer) return nullptr;  // Its codes are of another space.
  auto stored = std::make_unique<StoredVectors>(*parts.ivf, label_map);
  try {
    stored->fetch(std::array{label_map.entries().front().label});
  } catch (const faiss::FaissException&) {
    return nullptr;  // FAISS has no other way to say that a type has no decoder.
  }
  return stored;
}

std::unique_ptr<Reference> refining_vectors(const faiss::IndexRefine& refine) {
  return std::make_unique<RefiningVectors>(*refine.refine_index);
}

std::unique_ptr<Reference> file_vectors(VectorFile file, std::vector<idx_t> ids, bool normalise,
                                        const LabelMap& label_map) {
  return std::make_unique<FileVectors>(std::move(file), std::move(ids), normalise, label_map);
}

}  // namespace faiss_aps::cli
