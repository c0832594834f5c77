#include "faiss_ext/io/envelope.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <deque>

#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/format_text.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

using Mark = std::array<char, kMark.size()>;
constexpr uint32_t kVersion = 2;
constexpr size_t kChunk = size_t{1} << 20;

struct Footer {
  uint64_t stock_bytes;
  uint64_t all_bytes;  // with this footer
  uint32_t version;
  uint32_t checksum;  // CRC32C of all that comes before it
  Mark mark;
};
constexpr size_t kUnchecked = sizeof(Footer) - offsetof(Footer, checksum);

struct SummingWriter : faiss::IOWriter {
  faiss::IOWriter& out;
  absl::crc32c_t checksum{0};
  uint64_t bytes = 0;

  explicit SummingWriter(faiss::IOWriter& to) : out(to) { name = to.name; }

  size_t operator()(const void* data, size_t size, size_t items) override {
    if (bytes == kMarkAt && size * items == kMark.size()) data = kMark.data();
    checksum = absl::ExtendCrc32c(checksum, {static_cast<const char*>(data), size * items});
    bytes += size * items;
    return out(data, size, items);
  }
};

// Bytes that can be looked at before they are read.
class Source {
 public:
  virtual ~Source() = default;
  virtual uint64_t size() const = 0;
  virtual void peek(uint64_t at, char* data, size_t count) = 0;
  virtual faiss::IOReader& reader() = 0;
};

class FileSource final : public Source {
 public:
  FileSource(faiss::FileIOReader& file, int io_flags)
      : file_(file), as_views_((io_flags & kMapViewsFlag) != 0), start_(ftello(file.f)) {
    fseeko(file.f, 0, SEEK_END);
    size_ = ftello(file.f) - start_;
  }

  uint64_t size() const override { return size_; }

  void peek(uint64_t at, char* data, size_t count) override {
    fseeko(file_.f, start_ + static_cast<off_t>(at), SEEK_SET);
    read_bytes(file_, data, count);
  }

  faiss::IOReader& reader() override {
    fseeko(file_.f, start_, SEEK_SET);
    if (as_views_) views_ = reader_of_views(file_.f);
    return views_ ? *views_ : file_;
  }

 private:
  faiss::FileIOReader& file_;
  bool as_views_;
  std::unique_ptr<faiss::IOReader> views_;
  off_t start_;
  uint64_t size_;
};

// A stream cannot be rewound, so it is held in memory, and let go as it is read.
class StreamSource final : public Source, faiss::IOReader {
 public:
  explicit StreamSource(faiss::IOReader& stream) {
    name = stream.name;
    for (size_t got = 1; got > 0; size_ += got) {
      const size_t used = size_ % kChunk;
      if (used == 0) chunks_.emplace_back(kChunk);
      got = stream(chunks_.back().data() + used, 1, kChunk - used);
    }
  }

  uint64_t size() const override { return size_; }
  faiss::IOReader& reader() override { return *this; }

  void peek(uint64_t at, char* data, size_t count) override {
    for (size_t part = 0; count > 0; at += part, data += part, count -= part) {
      part = std::min(count, kChunk - at % kChunk);
      std::memcpy(data, &chunks_[at / kChunk][at % kChunk], part);
    }
  }

  size_t operator()(void* data, size_t size, size_t items) override {
    if (size == 0) return items;
    items = std::min(items, (size_ - read_) / size);
    peek(read_, static_cast<char*>(data), size * items);
    const size_t first = read_ / kChunk;
    read_ += size * items;
    for (size_t done = first; done < read_ / kChunk; ++done) chunks_[done] = std::vector<char>();
    return items;
  }

 private:
  std::deque<std::vector<char>> chunks_;
  uint64_t size_ = 0;
  uint64_t read_ = 0;
};

[[noreturn]] void refuse(const faiss::IOReader& reader, std::string_view why) {
  fail(
      "cannot load the index \"%s\": it is cut or damaged (%s). Restore it from a copy, or build "
      "it again",
      reader.name, why);
}

// What lies between `before` and the next `after`, or nothing.
std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  return text.substr(0, text.find(after));
}

// FAISS has one type of exception, so only its words tell the causes apart.
[[noreturn]] void explain(const faiss::IOReader& reader, std::string_view error, bool is_whole) {
  const std::string_view type = between(error, "(\"", "\")");
  const std::string_view number = between(error, "ScalarQuantizer qtype ", " ");
  std::string why = format_text("FAISS says: %s", error);
  if (absl::StrContains(error, "read error in")) {
    if (!is_whole) refuse(reader, "it ends too soon");
  } else if (!number.empty()) {
    refuse_as_newer(reader, format_text("scalar quantizer type %s", number));
  } else if (absl::StrContains(error, "could not open  in mode")) {
    why =
        "its lists are missing, as FAISS leaves out those that it has mapped. Read the file that "
        "they were mapped from";
  } else if (absl::StrContains(error, "could not open ")) {
    why = format_text("its lists are in the file \"%s\", which cannot be opened: %s",
                      between(error, "could not open ", " in mode"),
                      error.substr(error.rfind(": ") + 2));
  } else if (type.starts_with("IB")) {
    why = "it is a binary index, and only those of floats are read";
  } else if (type.size() == 4 && std::ranges::all_of(type, absl::ascii_isalnum) &&
             (type[0] == 'I' || !absl::StrContains(error, "Index type"))) {
    refuse_as_newer(reader, format_text("the type \"%s\"", type));
  } else if (absl::StrContains(error, "Index type")) {
    why = "it is not a FAISS index";
  }
  fail("cannot load the index \"%s\": %s", reader.name, why);
}

// Whether the source ends in our footer. Throws if it does, but is not what was written.
bool verify(Source& source, const faiss::IOReader& named) {
  Footer footer{};
  if (source.size() < sizeof(footer)) return false;
  source.peek(source.size() - sizeof(footer), reinterpret_cast<char*>(&footer), sizeof(footer));
  if (!std::ranges::equal(footer.mark, kMark)) {
    source.peek(kMarkAt, footer.mark.data(), footer.mark.size());
    if (std::ranges::equal(footer.mark, kMark)) refuse(named, "its footer is missing");
    return false;
  }
  if (footer.all_bytes != source.size()) {
    refuse(named,
           format_text("%d bytes were written, and there are %d", footer.all_bytes, source.size()));
  }
  absl::crc32c_t checksum{0};
  const uint64_t end = source.size() - kUnchecked;
  std::vector<char> chunk(std::min(kChunk, end));
  for (uint64_t at = 0; at < end; at += chunk.size()) {
    const size_t count = std::min(chunk.size(), end - at);
    source.peek(at, chunk.data(), count);
    checksum = absl::ExtendCrc32c(checksum, {chunk.data(), count});
  }
  if (static_cast<uint32_t>(checksum) != footer.checksum)
    refuse(named, "its checksum does not match");
  if (footer.version < 1 || footer.version > kVersion) {
    fail(
        "cannot load the index \"%s\": its format is version %d, and this faiss-aps reads up to "
        "%d. Upgrade faiss-aps",
        named.name, footer.version, kVersion);
  }
  return true;
}

}  // namespace

void refuse_as_newer(const faiss::IOReader& source, std::string_view what) {
  fail(
      "cannot load the index \"%s\": it uses %s, which FAISS %d.%d, the one in faiss-aps, does not "
      "know. Build faiss-aps with a FAISS as new as the one that wrote it",
      source.name, what, FAISS_VERSION_MAJOR, FAISS_VERSION_MINOR);
}

void write_bytes(faiss::IOWriter& writer, const void* data, size_t size) {
  if (size > 0 && writer(data, 1, size) != size)
    fail("cannot save the index \"%s\": a write failed", writer.name);
}

void read_bytes(faiss::IOReader& reader, void* data, size_t size) {
  if (size > 0 && reader(data, 1, size) != size) refuse(reader, "it ends too soon");
}

void write_section(faiss::IOWriter& writer, std::span<const uint8_t> bytes) {
  const uint64_t size = bytes.size();
  write_bytes(writer, &size, sizeof(size));
  write_bytes(writer, bytes.data(), size);
}

std::vector<uint8_t> read_section(faiss::IOReader& reader) {
  uint64_t size = 0;
  read_bytes(reader, &size, sizeof(size));
  std::vector<uint8_t> bytes;
  while (bytes.size() < size) {  // in steps, so that a false length cannot claim much memory
    const size_t count = std::min(kChunk, size - bytes.size());
    bytes.resize(bytes.size() + count);
    read_bytes(reader, &bytes[bytes.size() - count], count);
  }
  return bytes;
}

void write_envelope(faiss::IOWriter& writer, PartWriter write_stock, PartWriter write_sections) {
  SummingWriter summing(writer);
  write_stock(summing);
  Footer footer{.stock_bytes = summing.bytes, .version = kVersion};
  std::ranges::copy(kMark, footer.mark.begin());
  write_bytes(summing, kMark.data(), kMark.size());
  write_sections(summing);
  footer.all_bytes = summing.bytes + sizeof(footer);
  write_bytes(summing, &footer, sizeof(footer) - kUnchecked);
  footer.checksum = static_cast<uint32_t>(summing.checksum);
  write_bytes(writer, reinterpret_cast<const char*>(&footer) + sizeof(footer) - kUnchecked,
              kUnchecked);
}

std::unique_ptr<faiss::Index> read_envelope(faiss::IOReader& reader, int io_flags,
                                            SectionReader read_sections) {
  check_faiss_version();
  std::unique_ptr<Source> source;
  if (auto* file = dynamic_cast<faiss::FileIOReader*>(&reader);
      file != nullptr && ftello(file->f) >= 0) {
    source = std::make_unique<FileSource>(*file, io_flags);
  } else {
    source = std::make_unique<StreamSource>(reader);
  }
  const bool ours = verify(*source, reader);
  faiss::IOReader& in = source->reader();
  std::unique_ptr<faiss::Index> index;
  try {
    index.reset(faiss::read_index(&in, io_flags));
  } catch (const faiss::FaissException& error) {
    explain(reader, error.what(), ours);
  }
  if (!index) fail("cannot load the index \"%s\": it is not a FAISS index", reader.name);
  Mark next{};
  const size_t got = in(next.data(), 1, next.size());
  const bool marked = got > 0 && std::equal(next.begin(), next.begin() + got, kMark.begin());
  if (ours != marked)
    refuse(reader, ours ? "FAISS did not stop where its part ends" : "its footer is missing");
  if (ours) read_sections(index, in);
  return index;
}

}  // namespace faiss_aps
