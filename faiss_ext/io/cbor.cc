#include "faiss_ext/io/cbor.h"

#include <absl/cleanup/cleanup.h>

#include "faiss_ext/error.h"

namespace faiss_aps::cbor {
namespace {

// The destructor of a Value that has children allocates, and so aborts if memory has run out.
void dismantle(Value& value) {
  if (!value.is_structured()) return;
  for (Value& child : value) dismantle(child);
  value.clear();
}

// Steps over one item (RFC 8949, section 3). The library's parser recurses without a limit, into
// containers and into items of indefinite length, which we never write.
void skip_item(std::span<const uint8_t>& rest, int levels_left) {
  enum Major : uint8_t { kBytes = 2, kText, kArray, kMap, kTag };
  constexpr uint8_t kOneByteFollows = 24;
  constexpr uint8_t kEightBytesFollow = 27;
  const auto take = [&](uint64_t count) {
    require(count <= rest.size(), "it ends too soon");
    return std::exchange(rest, rest.subspan(count)).first(count);
  };
  const uint8_t head = take(1)[0];
  const uint8_t major = head >> 5;
  const uint8_t detail = head & 31;
  require(levels_left > 0 && detail <= kEightBytesFollow && major != kTag,
          "it is not CBOR as we write it");
  uint64_t count = detail < kOneByteFollows ? detail : 0;
  if (detail >= kOneByteFollows) {
    for (const uint8_t byte : take(1U << (detail - kOneByteFollows))) count = count << 8 | byte;
  }
  if (major == kBytes || major == kText) take(count);
  for (uint64_t i = 0; (major == kArray || major == kMap) && i < count; ++i) {
    if (major == kMap) skip_item(rest, levels_left - 1);
    skip_item(rest, levels_left - 1);
  }
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (!holds)
    fail("the saved state is damaged: %s. Restore it from a copy, or build it again", what);
}

std::vector<uint8_t> encode(Value value) {
  const absl::Cleanup tidy = [&] { dismantle(value); };
  return Value::to_cbor(value);
}

void decode(std::span<const uint8_t> bytes, absl::FunctionRef<void(const Value&)> take) {
  constexpr int kMaxLevels = 16;  // twice what our state has
  std::span<const uint8_t> rest = bytes;
  skip_item(rest, kMaxLevels);
  try {
    Value value = Value::from_cbor(bytes);
    const absl::Cleanup tidy = [&] { dismantle(value); };
    take(value);
  } catch (const Value::exception& error) {
    require(false, error.what());
  }
}

}  // namespace faiss_aps::cbor
