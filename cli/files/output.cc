// Checks the path of an output file, and replaces that file atomically.
#include "cli/files/output.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <utility>

#include "api/support.h"
#include "cli/files/vector_file.h"
#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

namespace fs = std::filesystem;

// Passes bytes on to another writer, and counts them.
struct CountingWriter : faiss::IOWriter {
  faiss::IOWriter& out;
  size_t& bytes;

  CountingWriter(faiss::IOWriter& to, size_t& count) : out(to), bytes(count) { name = to.name; }

  size_t operator()(const void* data, size_t size, size_t items) override {
    if (size * items > 0 && out(data, size, items) != items)
      reject("cannot write \"%s\": %s", name, std::generic_category().message(errno));
    bytes += size * items;
    return items;
  }
};

}  // namespace

bool is_same_file(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code missing;
  if (fs::equivalent(a, b, missing)) return true;
  return missing && fs::weakly_canonical(fs::absolute(a)) == fs::weakly_canonical(fs::absolute(b));
}

Output::Output(std::string path, const std::vector<std::string>& inputs, bool replace)
    : path_(std::move(path)) {
  if (path_.empty()) reject("the name of the output is empty");
  for (const std::string& input : inputs) {
    if (is_same_file(path_, file_of(input)))
      reject("the output \"%s\" is the input \"%s\": choose another name", path_, input);
  }
  if (fs::is_directory(path_)) reject("the output \"%s\" is a folder: name a file", path_);
  if (fs::is_other(path_)) return;  // A pipe or a device is written to, and not replaced.
  if (fs::exists(path_) && !replace) reject("\"%s\" exists: pass --force to replace it", path_);
  const fs::path folder = fs::weakly_canonical(fs::absolute(path_)).parent_path();
  if (access((folder / ".").c_str(), W_OK) != 0) {
    reject("cannot write \"%s\" in the folder \"%s\": %s", path_, folder.string(),
           std::generic_category().message(errno));
  }
}

size_t Output::write(absl::FunctionRef<void(faiss::IOWriter&)> fill) const {
  std::signal(SIGXFSZ, SIG_IGN);  // Past a limit on file size, the write then fails cleanly.
  const Progress progress("writing");
  size_t bytes = 0;
  replace_file(path_, [&](faiss::IOWriter& file) {
    CountingWriter writer(file, bytes);
    fill(writer);
  });
  return bytes;
}

}  // namespace faiss_aps::cli
