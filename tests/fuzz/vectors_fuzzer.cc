// Reads any bytes as a file of vectors. It must be refused by name, or keep the reader's promises.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <absl/strings/match.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "io/vectors/open_matrix.h"

namespace embank::io {
namespace {

void Require(bool condition) {
  if (!condition) abort();
}

absl::Status ReadAll(const Path& path, const ReadOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(const auto reader, OpenMatrix(nullptr, path, options));
  const MatrixShape shape = reader->shape();
  Require(shape.rows > 0 && shape.dim > 0);
  Vectors vectors;
  for (int64_t left = shape.rows, count = 0; left > 0; left -= count) {
    EMBANK_RETURN_IF_ERROR(reader->Read(std::min<int64_t>(left, 7), vectors));
    count = std::ssize(vectors.values) / shape.dim;
    Require(count > 0 && count <= left);
    Require(std::ssize(vectors.words) == (shape.has_words ? count : 0));
    Require(std::ssize(vectors.ids) == (shape.has_ids ? count : 0));
    for (float value : vectors.values) Require(std::isfinite(value));
  }
  return reader->Finish().status();
}

void Fuzz(Bytes bytes) {
  const Descriptor file(memfd_create("vectors", 0));
  const std::string path = absl::StrCat("/proc/self/fd/", file.get());
  Require(WriteAll(file, path, bytes).ok());
  for (const ReadOptions& options :
       {ReadOptions{}, ReadOptions{.tensor = "w"}, ReadOptions{.words_are_ids = true},
        ReadOptions{.header = true, .has_words = true},
        ReadOptions{.header = false, .has_words = false}}) {
    const absl::Status status = ReadAll(path, options);
    // An index names other files, and there are none of that kind in this folder.
    if (status.ok() || FileErrorNumber(status) != 0) continue;
    Require(absl::IsInvalidArgument(status) && absl::StartsWith(status.message(), Quote(path)));
  }
}

}  // namespace
}  // namespace embank::io

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  embank::io::Fuzz(std::as_bytes(std::span(data, size)));
  return 0;
}
