#include "cli/reference.h"

#include <absl/container/flat_hash_map.h>
#include <faiss/utils/distances.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

class Stored final : public Reference {
 public:
  Stored(const faiss::IndexIVF& ivf, const Catalogue& catalogue)
      : ivf_(ivf), catalogue_(catalogue) {}

  void scan(Visit visit) const override {
    const std::span<const Catalogue::Entry> all = catalogue_.entries();
    const size_t step = rows_per_block(ivf_.d);
    for (size_t first = 0; first < all.size(); first += step) {
      const auto entries = all.subspan(first, std::min(step, all.size() - first));
      std::vector<idx_t> labels(entries.size());
      std::ranges::transform(entries, labels.begin(), &Catalogue::Entry::label);
      visit(decode(entries), labels);
    }
  }

  Vectors fetch(std::span<const idx_t> labels) const override {
    std::vector<Catalogue::Entry> entries;
    for (const idx_t label : labels) entries.push_back(catalogue_.find(label).front());
    return decode(entries);
  }

 private:
  Vectors decode(std::span<const Catalogue::Entry> entries) const {
    Vectors rows(entries.size(), ivf_.d);
    for (size_t i = 0; i < entries.size(); ++i)
      ivf_.reconstruct_from_offset(entries[i].list, entries[i].offset, rows[i]);
    return rows;
  }

  const faiss::IndexIVF& ivf_;
  const Catalogue& catalogue_;
};

class Refining final : public Reference {
 public:
  explicit Refining(const faiss::Index& store) : store_(store) {}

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

class FromFile final : public Reference {
 public:
  FromFile(VectorFile file, std::vector<idx_t> ids, bool normalise, const Catalogue& catalogue)
      : file_(std::move(file)), ids_(std::move(ids)), normalise_(normalise), catalogue_(catalogue) {
    rows_.reserve(ids_.size());
    for (size_t row = 0; row < ids_.size(); ++row) {
      if (!rows_.emplace(ids_[row], row).second)
        reject("the id %d comes again at row %d: each original needs its own", ids_[row], row);
    }
    for (const Catalogue::Entry& entry : catalogue.entries()) row_of(entry.label);
  }

  // Rows that were never added, or have been removed, are left out.
  void scan(Visit visit) const override {
    const size_t step = rows_per_block(file_.columns());
    for (size_t first = 0; first < file_.rows(); first += step) {
      std::vector<size_t> kept;
      std::vector<idx_t> labels;
      for (size_t row = first; row < std::min(first + step, file_.rows()); ++row) {
        const idx_t label = ids_.empty() ? static_cast<idx_t>(row) : ids_[row];
        if (catalogue_.find(label).empty()) continue;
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
    if (normalise_) faiss::fvec_renorm_L2(rows.columns, rows.rows, rows[0]);
    return rows;
  }

  VectorFile file_;
  std::vector<idx_t> ids_;
  absl::flat_hash_map<idx_t, size_t> rows_;
  bool normalise_;
  const Catalogue& catalogue_;
};

}  // namespace

std::unique_ptr<Reference> stored_vectors(const Anatomy& parts, const Catalogue& catalogue) {
  if (parts.quantizer != parts.ivf->quantizer) return nullptr;  // Its codes are of another space.
  auto stored = std::make_unique<Stored>(*parts.ivf, catalogue);
  try {
    stored->fetch(std::array{catalogue.entries().front().label});
  } catch (const faiss::FaissException&) {
    return nullptr;  // FAISS has no other way to say that a type has no decoder.
  }
  return stored;
}

std::unique_ptr<Reference> refining_vectors(const faiss::IndexRefine& refine) {
  return std::make_unique<Refining>(*refine.refine_index);
}

std::unique_ptr<Reference> file_vectors(VectorFile file, std::vector<idx_t> ids, bool normalise,
                                        const Catalogue& catalogue) {
  return std::make_unique<FromFile>(std::move(file), std::move(ids), normalise, catalogue);
}

}  // namespace faiss_aps::cli
