#include "io/vectors/matrix_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include <absl/strings/ascii.h>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/rows/codec.h"
#include "io/base/output.h"
#include "io/base/safetensors.h"
#include "io/vectors/npy.h"
#include "io/vectors/text_lines.h"

namespace embank {

absl::StatusOr<FileFormat> ParseFileFormat(const std::string& name) {
  static const auto* const formats =
      new std::map<std::string, FileFormat>{{"npy", FileFormat::kNpy},
                                            {"safetensors", FileFormat::kSafetensors},
                                            {"word2vec", FileFormat::kWord2VecText},
                                            {"word2vec-binary", FileFormat::kWord2VecBinary},
                                            {"glove", FileFormat::kGlove}};
  if (const auto found = formats->find(name); found != formats->end()) return found->second;
  return absl::InvalidArgumentError(
      Quote(name) +
      " is not a format; choose npy, safetensors, word2vec, word2vec-binary or glove");
}

namespace io {
namespace {

std::string HeaderOf(FileFormat format, const MatrixShape& shape) {
  if (format == FileFormat::kGlove) return "";
  if (format == FileFormat::kNpy)
    return npy::Compose(shape.rows, shape.dim, Declare(shape.dtype).bytes);
  if (format != FileFormat::kSafetensors) return absl::StrCat(shape.rows, " ", shape.dim, "\n");
  safetensors::Header header;
  if (shape.has_ids) {
    header.metadata[safetensors::kHasIds] = "true";
    header.tensors.push_back({safetensors::kIds, "I64", {shape.rows}, shape.rows * 8});
  }
  safetensors::Tensor& weights =
      header.tensors.emplace_back(safetensors::RowOfWeights(shape.dtype, shape.dim));
  weights.shape.insert(weights.shape.begin(), shape.rows);
  weights.bytes *= shape.rows;
  safetensors::NoteDType(shape.dtype, header);
  return safetensors::Compose(header);
}

// Refuses a word that would not be read back as itself.
absl::Status CheckWord(const std::string& word, int64_t id, FileFormat format) {
  const char* problem = nullptr;
  if (format == FileFormat::kWord2VecBinary) {
    if (word.find(' ') != std::string::npos)
      problem = "holds a space, which ends a word in word2vec's binary format";
  } else if (!std::all_of(word.begin(), word.end(), IsSeparator) &&
             (IsSeparator(word.front()) || IsSeparator(word.back()))) {
    problem = "starts or ends with white space";
  }
  if (word.find_first_of("\r\n") != std::string::npos) problem = "holds a line break";
  if (problem == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the word ", Quote(word), " of row ", id, " ", problem));
}

// The shortest text that gives `value` again, also to a reader that goes through double.
void AppendNumber(float value, std::string& out) {
  std::array<char, 32> text{};
  char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  if (ParseNumber({text.data(), end}) != value)
    end = std::to_chars(text.data(), text.data() + text.size(), double{value}).ptr;
  out.append(text.data(), end);
  // Or a first line such as "0 1" would pass for a header, and a word's "66" for a number.
  if (std::none_of(text.data(), end, [](char c) { return c == '.' || c == 'e'; })) out += ".0";
}

absl::Status WriteNumbers(const Vectors& vectors, DType dtype, size_t dim, Output& output) {
  if (!vectors.stored.empty()) return output.Write(vectors.stored);
  const Bytes floats = std::as_bytes(std::span(vectors.values));
  if (dtype == DType::kFloat32) return output.Write(floats);
  const size_t count = vectors.ids.size();
  std::vector<std::byte> stored(count * RowBytes(dtype, dim));
  EMBANK_RETURN_IF_ERROR(
      ConvertRows(DType::kFloat32, dtype, dim, RowsAt(floats.data(), count, dim * sizeof(float)),
                  RowsAt(stored.data(), count, RowBytes(dtype, dim)), vectors.ids));
  return output.Write(stored);
}

absl::Status CheckFormatHas(FileFormat format, DType dtype) {
  if (Declare(dtype).bytes == 0)
    return absl::InvalidArgumentError("dtype must be " + StoredTypeNames());
  if (dtype == DType::kFloat32 || format == FileFormat::kSafetensors ||
      (format == FileFormat::kNpy && dtype == DType::kFloat16))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("this format has no ", Declare(dtype).name, "; use .safetensors"));
}

absl::Status WriteLines(const Vectors& vectors, FileFormat format, size_t dim, Output& output) {
  std::string line;
  for (size_t i = 0; i < vectors.ids.size(); ++i) {
    line = vectors.words.empty() ? absl::StrCat(vectors.ids[i]) : vectors.words[i];
    EMBANK_RETURN_IF_ERROR(CheckWord(line, vectors.ids[i], format));
    const std::span<const float> row = std::span(vectors.values).subspan(i * dim, dim);
    if (format == FileFormat::kWord2VecBinary) {
      line.append(" ").append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    } else {
      for (float value : row) AppendNumber(value, line += ' ');
    }
    EMBANK_RETURN_IF_ERROR(output.Write(line += '\n'));
  }
  return absl::OkStatus();
}

// The count and a hash of the IDs that one pass over a source gave.
struct Tally {
  int64_t rows = 0;
  uint64_t hash = 0;

  void Add(const std::vector<int64_t>& ids) {
    rows += std::ssize(ids);
    for (int64_t id : ids) hash = SplitMix64(hash ^ static_cast<uint64_t>(id));
  }
  bool operator==(const Tally&) const = default;
};

}  // namespace

absl::StatusOr<FileFormat> FormatOfPath(const Path& path) {
  const std::string extension =
      absl::AsciiStrToLower((path.extension() == ".gz" ? path.stem() : path).extension().string());
  if (extension == ".npy") return FileFormat::kNpy;
  if (extension == ".safetensors") return FileFormat::kSafetensors;
  if (extension == ".bin") return FileFormat::kWord2VecBinary;
  if (extension == ".txt" || extension == ".vec") return FileFormat::kWord2VecText;
  return absl::InvalidArgumentError(
      Quote(path.string()) +
      " does not end in .npy, .safetensors, .txt, .vec or .bin, so give a format");
}

absl::Status WriteMatrix(const std::shared_ptr<FileSystem>& file_system, const Path& path,
                         FileFormat format, const MatrixShape& shape, const RowSource& source) {
  if (shape.has_ids && format == FileFormat::kNpy) {
    return absl::InvalidArgumentError(
        ".npy has no place for the rows' IDs; use .safetensors, or a format with words");
  }
  EMBANK_RETURN_IF_ERROR(CheckFormatHas(format, shape.dtype));
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<Output> output, Output::Create(path, file_system));
  EMBANK_RETURN_IF_ERROR(output->Write(HeaderOf(format, shape)));
  const bool ids_first = shape.has_ids && format == FileFormat::kSafetensors;
  Tally ids;
  if (ids_first) {
    EMBANK_RETURN_IF_ERROR(source([&](const Vectors& vectors) {
      ids.Add(vectors.ids);
      return output->Write(std::as_bytes(std::span(vectors.ids)));
    }));
  }
  Tally rows;
  EMBANK_RETURN_IF_ERROR(source([&](const Vectors& vectors) {
    rows.Add(vectors.ids);
    return HoldsWords(format) ? WriteLines(vectors, format, shape.dim, *output)
                              : WriteNumbers(vectors, shape.dtype, shape.dim, *output);
  }));
  if (rows.rows != shape.rows || (ids_first && ids != rows)) {
    return absl::FailedPreconditionError(
        "rows were added or removed during the export; pause training, or save a checkpoint");
  }
  return output->Commit();
}

}  // namespace io
}  // namespace embank
