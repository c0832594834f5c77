#include "faiss_ext/index/nprobe.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps {

// Our own value is no floor. It means exact only while the target is the one it was set for.
size_t NprobePolicy::floor(bool names_target) const {
  const bool other_target = names_target || settings_.recall_target != state.own_target;
  const bool counts = ivf_.nprobe != state.own || (ivf_.nprobe >= ivf_.nlist && !other_target);
  return counts ? ivf_.nprobe : 1;
}

void NprobePolicy::set(size_t nprobe) {
  ivf_.nprobe = nprobe;
  state.own = 1;
}

void NprobePolicy::publish(float aim, std::span<const float> recall, size_t nlist) {
  if (!settings_.adaptive || ivf_.ntotal == 0 || !is_ours()) return;
  state.own_target = settings_.recall_target;
  if (aim == 1 || recall.empty()) {
    // All but the farthest list will do where that holds too few, and then `nprobe = nlist`, as a
    // user writes it, is not mistaken for ours.
    const bool all = (1 - aim) * static_cast<float>(ivf_.nlist) < 0.5F || ivf_.nlist < 8;
    ivf_.nprobe = state.own = ivf_.nlist - (all ? 0 : 1);
    return;
  }
  // A graph finds only so many lists, however many it is asked for.
  const size_t enough =
      1 + (std::ranges::lower_bound(recall, std::min(aim, recall.back())) - recall.begin());
  // The lists may have become smaller since this was measured.
  const size_t scaled = (enough * ivf_.nlist - 1) / std::max<size_t>(nlist, 1) + 1;
  ivf_.nprobe = state.own = std::min(std::max(enough, scaled), ivf_.nlist);
}

void NprobePolicy::raise(size_t nprobe) {
  if (ivf_.nprobe == state.own && ivf_.nprobe < nprobe && nprobe <= ivf_.nlist)
    ivf_.nprobe = state.own = nprobe;
}

size_t NprobePolicy::for_file(float share, State& saved) const {
  if (!settings_.adaptive || ivf_.nprobe != state.own) return ivf_.nprobe;
  // Not all of them, which would mean an exact search once it is loaded.
  const size_t audited =
      std::min<size_t>(std::lround(share * static_cast<float>(ivf_.nlist)), ivf_.nlist - 1);
  return saved.own = std::max(ivf_.nprobe, audited);
}

void NprobePolicy::begin_with(size_t nlist) {
  // Where none was asked for, an nprobe can only be meant as a number.
  if (nlist != ivf_.nlist || nlist == 1) state.asked_nlist = ivf_.nlist > 1 ? ivf_.nlist : SIZE_MAX;
}

// An nprobe stands for a share of the lists, or smaller lists would cost recall.
void NprobePolicy::scale(size_t lists_before) {
  const bool own = is_ours();
  // One that the user chose for more lists than there are yet is no share of these.
  if (!own && (ivf_.nprobe > lists_before || lists_before < state.asked_nlist)) return;
  if (ivf_.nprobe != state.scaled)
    state.share = static_cast<double>(ivf_.nprobe) / static_cast<double>(lists_before);
  const size_t most = state.share < 1 ? std::max<size_t>(1, ivf_.nlist - 1) : ivf_.nlist;
  const auto scaled = static_cast<size_t>(std::ceil(state.share * static_cast<double>(ivf_.nlist)));
  ivf_.nprobe = state.scaled = std::clamp<size_t>(scaled, 1, most);
  state.own = own ? ivf_.nprobe : 1;
}

}  // namespace faiss_aps
