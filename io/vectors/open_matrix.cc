#include "io/vectors/open_matrix.h"

#include <string_view>
#include <utility>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/input.h"
#include "io/vectors/array_reader.h"
#include "io/vectors/model_index.h"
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
  using std::string_view_literals::operator""sv;
  if (start.starts_with("PK\3\4"))
    return "a zip archive, such as .npz, .xlsx or PyTorch's .pt; unpack it, or load it in Python "
           "and give the array to import_table";
  if (constexpr size_t kTarMagic = 257; start.size() > kTarMagic) {
    const std::string_view magic = start.substr(kTarMagic, 8);
    if (magic == "ustar\00000"sv || magic == "ustar  \0"sv)
      return "a tar archive; unpack it, and give the file of vectors in it";
  }
  if (start.starts_with("PAR1\x15"))
    return "a Parquet file; read it in Python with pyarrow or pandas, and give the result to "
           "import_table";
  if (start.starts_with("ARROW1\0\0"sv))
    return "an Arrow or Feather file; read it in Python with pyarrow, and give the result to "
           "import_table";
  if (start.starts_with("\x89HDF\r\n"))
    return "an HDF5 file; read it in Python with h5py, and give the array to import_table";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    return "UTF-16 text; convert it to UTF-8";
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return "a Python pickle, which is never loaded; save as .npy or word2vec";
  if (start.starts_with("\xba\x16\x4f\x2f")) return "a fastText model; give its .vec file";
  if ((start.starts_with("BZh") && start.find("1AY&SY") == 4) || start.starts_with("\3757zXZ") ||
      start.starts_with("\x28\xb5\x2f\xfd")) {
    return "compressed, but not with gzip; unpack it";
  }
  if (start.starts_with("version ") &&
      start.substr(0, 32).find("//git-lfs") != std::string_view::npos)
    return "a Git LFS pointer; fetch the file that it stands for";
  return nullptr;
}

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenByContent(Input input,
                                                            const ReadOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view start, input.Peek(512));
  const bool is_safetensors = StartsLikeSafetensors(start);
  const bool is_npy = start.starts_with(npy::kMagic);
  const bool is_index = !is_safetensors && StartsLikeJson(start);
  if (const char* format = is_safetensors || is_npy ? nullptr : UnsupportedFormat(start))
    return input.Refuse("it is ", format);
  if (!options.tensor.empty() && !is_safetensors && !is_index) {
    return input.Refuse("it is not a safetensors file, so it has no tensor ",
                        Quote(options.tensor));
  }
  if (!is_safetensors && !is_npy && !is_index) return OpenWordVectors(std::move(input), options);
  if (options.header == true) return input.Refuse("it is not text, so it has no header row");
  if (is_npy) return OpenNpy(std::move(input));
  if (is_index) return OpenModelIndex(std::move(input), options.tensor);
  return OpenSafetensors(std::move(input), options.tensor);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenMatrix(
    const std::shared_ptr<FileSystem>& file_system, const Path& path, const ReadOptions& options) {
  const auto refuse = [&](const char* problem) {
    return About(Quote(path.string()), absl::InvalidArgumentError(problem));
  };
  if (options.words_are_ids && options.has_words == false)
    return refuse("its words cannot be IDs if it has no words");
  EMBANK_ASSIGN_OR_RETURN(Input input, Input::Open(path, file_system));
  EMBANK_ASSIGN_OR_RETURN(auto reader, OpenByContent(std::move(input), options));
  const MatrixShape& shape = reader->shape();
  if ((options.words_are_ids || options.has_words == true) && !shape.has_words && !shape.has_ids)
    return refuse("it has no words, and its rows' IDs are their positions");
  if (options.has_words == false && shape.has_words)
    return refuse("it is in word2vec's binary format, which always has words");
  return reader;
}

}  // namespace embank::io
