// The original vectors of an index with lossy codes, by id: kept here, or supplied by the host.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "faiss_aps/adaptive.h"
#include "faiss_ext/store/mapping.h"

namespace faiss_aps {

class Originals {
 public:
  Originals(size_t d, Precision precision);
  Originals(size_t d, OriginalsCallback callback);

  bool from_host() const { return width_ == 0; }
  bool lossless() const { return from_host() || width_ == sizeof(float); }

  /// False after loading an index that had a callback, until it gets one again.
  bool available() const { return !from_host() || callback_; }

  /// Null for an id that is not kept. The vector may be written to `buffer`, of d floats.
  const float* get(idx_t id, float* buffer) const;
  void prefetch(idx_t id) const;

  /// Throws if an id is already kept, or comes twice.
  void check_new(std::span<const idx_t> ids) const;

  /// Makes room, so that put() cannot fail. `centre` is a point among the vectors.
  void reserve(size_t more, const std::vector<float>& centre);

  /// Adds or overwrites.
  void put(idx_t id, const float* x);
  void erase(idx_t id);
  void rename(const std::function<idx_t(idx_t)>& renamed);
  void clear();

  /// Call it before any change. Throws if there can be none.
  void prepare_write(const char* action);
  void move_to_folder(const std::string& folder);
  std::unique_ptr<Originals> clone() const;
  size_t bytes() const;

 private:
  friend struct OriginalsFormat;

  size_t record_bytes() const;
  uint8_t* record(size_t slot) const { return records_.data() + slot * record_bytes(); }
  void index_ids();
  const uint8_t* find(idx_t id) const;

  size_t d_;
  size_t width_;  // bytes of one number; 0 if the host keeps them
  OriginalsCallback callback_;
  std::vector<float> centre_;
  Mapping records_;  // dense: the last one fills each hole
  std::vector<idx_t> ids_;
  boost::unordered_flat_map<idx_t, size_t> slots_;
  bool ids_are_slots_ = true;  // as after plain adds; it saves a search two cache misses
};

}  // namespace faiss_aps
