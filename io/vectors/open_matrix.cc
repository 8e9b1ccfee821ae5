#include "io/vectors/open_matrix.h"

#include <string_view>
#include <utility>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/input.h"
#include "io/vectors/array_reader.h"
#include "io/vectors/npy.h"
#include "io/vectors/word_vectors.h"

namespace embank::io {
namespace {

// Such a file starts with its header's length in 8 bytes, which ends in NULs, and then a JSON
// object. Text has no NUL.
bool StartsLikeSafetensors(std::string_view start) {
  return start.size() > 8 && start[7] == 0 && start[6] == 0 && start[8] == '{' &&
         !start.starts_with(npy::kMagic) &&
         (start[5] == 0 || start.substr(0, 6).find('\n') == std::string_view::npos);
}

// What a file that starts like this is, if it is known and cannot be imported.
const char* UnsupportedFormat(std::string_view start) {
  if (start.starts_with("PK\3\4"))
    return "a zip archive, such as .npz or PyTorch's .pt; unpack it, or save as .npy or "
           ".safetensors";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    return "UTF-16 text; convert it to UTF-8";
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return "a Python pickle, which is never loaded; save as .npy or word2vec";
  if (start.starts_with("\xba\x16\x4f\x2f")) return "a fastText model; give its .vec file";
  if ((start.starts_with("BZh") && start.find("1AY&SY") == 4) || start.starts_with("\3757zXZ") ||
      start.starts_with("\x28\xb5\x2f\xfd")) {
    return "compressed, but not with gzip; unpack it";
  }
  if (start.starts_with("version ") && start.find("//git-lfs") != std::string_view::npos)
    return "a Git LFS pointer; fetch the file that it stands for";
  return nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenMatrix(
    const std::shared_ptr<FileSystem>& file_system, const Path& path, const std::string& tensor) {
  EMBANK_ASSIGN_OR_RETURN(Input input, Input::Open(path, file_system));
  EMBANK_ASSIGN_OR_RETURN(const std::string_view start, input.Peek(32));
  if (StartsLikeSafetensors(start)) return OpenSafetensors(std::move(input), tensor);
  if (const char* format = UnsupportedFormat(start)) return input.Refuse("it is ", format);
  if (!tensor.empty())
    return input.Refuse("it is not a safetensors file, so it has no tensor ", Quote(tensor));
  if (start.starts_with(npy::kMagic)) return OpenNpy(std::move(input));
  return OpenWordVectors(std::move(input));
}

}  // namespace embank::io
