#include "maintenance/attachment.h"

#include <faiss/IndexHNSW.h>
#include <faiss/IndexIVFAdditiveQuantizer.h>
#include <faiss/IndexIVFFlat.h>
#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexIVFPQFastScan.h>
#include <faiss/IndexScalarQuantizer.h>
#include <faiss/invlists/BlockInvertedLists.h>

#include <boost/core/demangle.hpp>
#include <typeinfo>

#include "faiss_ext/codec/pq_codec.h"
#include "faiss_ext/codec/sketch_codec.h"
#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/index/writing.h"
#include "faiss_ext/validation.h"

namespace faiss_aps::maintenance {
namespace {

template <class Base, class Object>
bool is(const Object* object) {
  return dynamic_cast<const Base*>(object) != nullptr;
}

template <class Object>
std::string type_name(const Object& object) {
  return boost::core::demangle(typeid(object).name());
}

// Each entry is one code that decodes by itself, wherever it lies.
bool has_movable_codes(const faiss::IndexIVF& ivf) {
  const std::type_info& type = typeid(ivf);
  return is<Adaptive>(&ivf) || type == typeid(faiss::IndexIVFFlat) ||
         type == typeid(faiss::IndexIVFPQ) || type == typeid(faiss::IndexIVFScalarQuantizer) ||
         type == typeid(faiss::IndexIVFPQFastScan) || is<faiss::IndexIVFAdditiveQuantizer>(&ivf) ||
         is_rabitq(ivf);
}

// Of a subclass of FAISS's lists, we cannot know what else depends on their number.
bool are_editable(const faiss::InvertedLists& lists) {
  if (typeid(lists) != typeid(faiss::ArrayInvertedLists) && !is<TrackedLists>(&lists))
    return is<faiss::BlockInvertedLists>(&lists);
  return lists.nlist > 0 && !are_views(&lists);
}

void check_maintainable(const faiss::IndexIVF& ivf) {
  check_space(ivf);
  if (!has_movable_codes(ivf)) {
    fail(
        "%s cannot be maintained: its entries depend on more than their own code, or cannot be "
        "decoded one by one. Flat, SQ, PQ, PQ FastScan, additive and RaBitQ indexes can",
        type_name(ivf));
  }
  if (ivf.quantizer == nullptr || ivf.invlists == nullptr)
    fail("an index with no quantizer or no lists cannot be maintained");
  if (!is<faiss::IndexFlat>(ivf.quantizer) && !is<faiss::IndexHNSWFlat>(ivf.quantizer)) {
    fail(
        "a coarse quantizer of type %s cannot be maintained: its centroids cannot be changed one "
        "by one. Use a flat or HNSW one",
        type_name(*ivf.quantizer));
  }
  if (!are_editable(*ivf.invlists) || !ivf.own_invlists) {
    fail(
        "lists that are mapped, on disk, of a class of the host's or not the index's own cannot be "
        "maintained: load the index into memory");
  }
}

}  // namespace

Core& core_to_maintain(faiss::IndexIVF& ivf, std::optional<Attachment>& attachment) {
  check_maintainable(ivf);
  auto* ours = dynamic_cast<Adaptive*>(&ivf);
  if (ours != nullptr && ours->core().observer != nullptr) fail("the index is maintained already");
  track_lists(ivf);  // They may have been replaced since the index was made.
  return ours != nullptr ? ours->core() : attachment.emplace(ivf).core();
}

Attachment::Attachment(faiss::IndexIVF& ivf) {
  std::unique_ptr<Codec> codec;
  if (const auto* rows = dynamic_cast<const faiss::IndexIVFPQ*>(&ivf)) {
    codec = make_pq_codec(ivf, rows->pq);
  } else if (const auto* blocks = dynamic_cast<const faiss::IndexIVFPQFastScan*>(&ivf)) {
    codec = make_pq_codec(ivf, blocks->pq);
  } else {
    codec = make_sketch_codec(ivf);
  }
  core_ = std::make_unique<Core>(ivf, *this, std::move(codec));
}

}  // namespace faiss_aps::maintenance
