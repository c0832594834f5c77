// Saves a struct as a CBOR map of its fields. docs/file-format.md gives the encoding of each type.
#pragma once

#include <absl/functional/function_ref.h>

#include <concepts>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "faiss_ext/io/bytes.h"

namespace faiss_aps::cbor {

/// Throws, saying that the saved state is damaged, unless `holds`.
void require(bool holds, std::string_view what);

template <class T, class = void>
struct Serializer : nlohmann::adl_serializer<T> {};

using Value = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                   double, std::allocator, Serializer>;

template <std::integral T>
  requires(!std::same_as<T, bool>)
struct Serializer<T> : nlohmann::adl_serializer<T> {
  static void from_json(const Value& in, T& number) {
    const auto* whole = in.get_ptr<const uint64_t*>();
    const auto* negative = whole == nullptr ? in.get_ptr<const int64_t*>() : nullptr;
    require(whole != nullptr ? std::in_range<T>(*whole)
                             : negative != nullptr && std::in_range<T>(*negative),
            "a whole number is out of range");
    number = whole != nullptr ? static_cast<T>(*whole) : static_cast<T>(*negative);
  }
};

template <class T>
struct Serializer<std::optional<T>> {
  static void to_json(Value& out, const std::optional<T>& value) {
    out = value ? Value(*value) : Value();
  }
  static void from_json(const Value& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

template <class T>
  requires std::is_arithmetic_v<T>
struct Serializer<std::vector<T>> {
  static void to_json(Value& out, const std::vector<T>& values) {
    const std::span<const uint8_t> bytes = bytes_of(values);
    out = Value::binary({bytes.begin(), bytes.end()});
  }
  static void from_json(const Value& in, std::vector<T>& values) {
    values = from_bytes<T>(in.get_binary());
  }
};

/// Pairs a struct's fields with their keys, for reading or for writing. A type is saved as a map
/// if there is a `void keys(Record&, Type&)` in this namespace.
class Record {
 public:
  Record(const Value* in, Value* out) : in_(in), out_(out) {
    // operator[] would make it a map too, but leaves it broken if that runs out of memory.
    if (out != nullptr) *out = Value::object();
  }

  template <class T>
  Record& operator()(const char* key, T& field) {
    if (is_read()) {
      in_->at(key).get_to(field);
    } else {
      (*out_)[key] = field;
    }
    return *this;
  }
  /// For a key that older files lack.
  template <class T>
  Record& optional(const char* key, T& field) {
    return lacks(key) ? *this : (*this)(key, field);
  }
  Record inner(const char* key) {
    return is_read() ? Record(&in_->at(key), nullptr) : Record(nullptr, &(*out_)[key]);
  }

  bool is_read() const { return in_ != nullptr; }
  bool lacks(const char* key) const { return is_read() && !in_->contains(key); }
  void require(bool holds, std::string_view what) const {
    cbor::require(holds || !is_read(), what);
  }

 private:
  const Value* in_;
  Value* out_;
};

template <class T>
  requires requires(Record record, T fields) { keys(record, fields); }
struct Serializer<T> {
  static void to_json(Value& out, const T& fields) {
    Record record(nullptr, &out);
    keys(record, const_cast<T&>(fields));  // Writing changes nothing.
  }
  static void from_json(const Value& in, T& fields) {
    Record record(&in, nullptr);
    keys(record, fields);
  }
};

std::vector<uint8_t> encode(Value value);

/// Calls `take` with what the bytes hold. Throws if they are not CBOR, or `take` finds no field or
/// the wrong type.
void decode(std::span<const uint8_t> bytes, absl::FunctionRef<void(const Value&)> take);

template <class T>
T decode(std::span<const uint8_t> bytes) {
  T made;
  decode(bytes, [&](const Value& value) { value.get_to(made); });
  return made;
}

}  // namespace faiss_aps::cbor
