#include "api/stock_parts.h"

#include <faiss/IndexAdditiveQuantizer.h>
#include <faiss/IndexHNSW.h>
#include <faiss/IndexIVFAdditiveQuantizerFastScan.h>
#include <faiss/IndexIVFIndependentQuantizer.h>
#include <faiss/IndexIVFPQFastScan.h>
#include <faiss/IndexNSG.h>
#include <faiss/IndexRefine.h>
#include <faiss/IndexRowwiseMinMax.h>
#include <faiss/invlists/OnDiskInvertedLists.h>

#include <filesystem>

#include "api/wrappers.h"
#include "faiss_ext/error.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/store/list_view.h"

namespace faiss_aps {
namespace {

// FAISS 1.10 reads any type, and finds out inside a parallel region, where a throw ends the host.
void check_type(faiss::ScalarQuantizer sq, const faiss::IOReader& source) {
  if (sq.trained.empty()) sq.trained.resize(2 * sq.d);  // The ranges of an untrained quantizer.
  try {
    delete sq.select_quantizer();
  } catch (const faiss::FaissException&) {
    refuse_as_newer(source, format_text("scalar quantizer type %d", static_cast<int>(sq.qtype)));
  }
}

void open_lists(faiss::IndexIVF& ivf, const faiss::IOReader& source, bool detach) {
  if (ivf.invlists == nullptr)
    fail("cannot load the index \"%s\": it was saved without its inverted lists", source.name);
  auto* on_disk = dynamic_cast<faiss::OnDiskInvertedLists*>(ivf.invlists);
  if (on_disk == nullptr || on_disk->filename.empty()) return;
  if (on_disk->ptr == nullptr) {  // IO_FLAG_MMAP skips them.
    on_disk->read_only = true;
    on_disk->do_mmap();
  }
  if (const size_t size = std::filesystem::file_size(on_disk->filename); size < on_disk->totsize) {
    fail("cannot load the index \"%s\": the file of its lists, \"%s\", is cut to %d of %d bytes",
         source.name, on_disk->filename, size, on_disk->totsize);
  }
  if (!detach) return;
  auto lists = std::make_unique<faiss::ArrayInvertedLists>(ivf.nlist, ivf.code_size);
  for (size_t list = 0; list < ivf.nlist; ++list) {
    const ListView view(*on_disk, list);
    lists->add_entries(list, view.size, view.ids, view.codes);
  }
  ivf.replace_invlists(lists.release(), true);
}

// FAISS does not save these. They become what its factory would have made them.
void restore_training(faiss::IndexIVF& ivf) {
  ivf.cp.spherical = ivf.metric_type == faiss::METRIC_INNER_PRODUCT;
  if (dynamic_cast<faiss::IndexFlat*>(ivf.quantizer) != nullptr) return;
  const bool has_codebooks =
      dynamic_cast<faiss::MultiIndexQuantizer*>(ivf.quantizer) != nullptr ||
      dynamic_cast<faiss::ResidualCoarseQuantizer*>(ivf.quantizer) != nullptr;
  ivf.quantizer_trains_alone = has_codebooks ? 1 : 2;
}

}  // namespace

void for_each_part(const faiss::Index& index, absl::FunctionRef<void(faiss::Index&)> visit) {
  auto* self = const_cast<faiss::Index*>(&index);
  const auto enter = [&]<class Outer, class Inner>(Inner* Outer::* member) {
    if (auto* outer = dynamic_cast<Outer*>(self); outer != nullptr && outer->*member != nullptr)
      for_each_part(*(outer->*member), visit);
  };
  if (const faiss::Index* wrapped = inside(index)) for_each_part(*wrapped, visit);
  enter(&faiss::IndexRefine::refine_index);
  enter(&faiss::IndexRowwiseMinMaxBase::index);
  enter(&faiss::Level1Quantizer::quantizer);
  enter(&faiss::IndexIVFIndependentQuantizer::quantizer);
  enter(&faiss::IndexIVFIndependentQuantizer::index_ivf);
  enter(&faiss::IndexHNSW::storage);
  enter(&faiss::IndexNSG::storage);
  visit(*self);
}

void link_fine_quantizer(faiss::Index& part) {
  if (auto* pq = dynamic_cast<faiss::IndexIVFPQFastScan*>(&part)) pq->fine_quantizer = &pq->pq;
  if (auto* aq = dynamic_cast<faiss::IndexIVFAdditiveQuantizerFastScan*>(&part))
    aq->fine_quantizer = aq->aq;
}

void finish_loading(faiss::Index& index, const faiss::IOReader& source, bool detach) {
  for_each_part(index, [&](faiss::Index& part) {
    if (auto* flat = dynamic_cast<faiss::IndexScalarQuantizer*>(&part))
      check_type(flat->sq, source);
    if (auto* ivf = dynamic_cast<faiss::IndexIVFScalarQuantizer*>(&part))
      check_type(ivf->sq, source);
    if (auto* ivf = dynamic_cast<faiss::IndexIVF*>(&part)) {
      open_lists(*ivf, source, detach);
      restore_training(*ivf);
    }
    // FAISS saves an IndexLattice without them.
    if (auto* flat = dynamic_cast<faiss::IndexFlatCodes*>(&part);
        flat != nullptr && flat->codes.size() < flat->ntotal * flat->code_size)
      fail("cannot load the index \"%s\": it was saved without its codes", source.name);
    // It does not count what is added to it.
    if (auto* apart = dynamic_cast<faiss::IndexIVFIndependentQuantizer*>(&part))
      apart->ntotal = apart->index_ivf->ntotal;
    link_fine_quantizer(part);
  });
}

}  // namespace faiss_aps
