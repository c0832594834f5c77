// A file that a command will write.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/impl/io.h>

#include <string>
#include <vector>

namespace faiss_aps::cli {

/// Whether two names, which need not exist yet, lead to one file.
bool is_same_file(const std::string& a, const std::string& b);

/// The path of an output file, checked before the work and written after it.
class Output {
 public:
  /// Refuses now, before the long work, a path that cannot be written, that is one of `inputs`, or
  /// that exists when `replace` is false.
  Output(std::string path, const std::vector<std::string>& inputs, bool replace);

  const std::string& path() const { return path_; }

  /// The file is replaced whole. After a failure or Ctrl-C it is as it was, with no temporary file
  /// left. Returns its size.
  size_t write(absl::FunctionRef<void(faiss::IOWriter&)> fill) const;

 private:
  std::string path_;
};

}  // namespace faiss_aps::cli
