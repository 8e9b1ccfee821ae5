#include "io/vectors/array_reader.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/rows/codec.h"
#include "io/base/local_file_system.h"
#include "io/base/output.h"
#include "io/base/safetensors.h"
#include "io/vectors/npy.h"

namespace embank::io {
namespace {

constexpr char kNumbers[] = "the numbers that its header promises";

std::string ShowShape(const std::vector<int64_t>& shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "), ")");
}

// A file whose numbers can be read in any order.
struct Columns {
  std::unique_ptr<FileReader> file;
  int64_t start = 0;
};

// Unpacks a gzipped file into a scratch file.
absl::StatusOr<Columns> OpenColumns(Input& input, int64_t bytes) {
  if (!input.gzipped()) {
    EMBANK_ASSIGN_OR_RETURN(std::unique_ptr<FileReader> file,
                            input.file_system().Open(input.path().native()));
    return Columns{std::move(file), input.position()};
  }
  EMBANK_ASSIGN_OR_RETURN(ScratchFile scratch, ScratchFile::Create());
  for (constexpr int64_t kStep = 1 << 20; bytes > 0; bytes -= kStep) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view some,
                            input.Take(std::min(bytes, kStep), kNumbers));
    EMBANK_RETURN_IF_ERROR(WriteAll(scratch.file, scratch.path, BytesOf(some)));
  }
  EMBANK_ASSIGN_OR_RETURN(std::unique_ptr<FileReader> file,
                          ReaderOf(std::move(scratch.file), scratch.path));
  return Columns{std::move(file), 0};
}

// A matrix of binary numbers: .npy, or a tensor of a safetensors file.
class ArrayReader final : public MatrixReader {
 public:
  // `input` is at the first number, and `ids` at the first ID.
  static absl::StatusOr<std::unique_ptr<MatrixReader>> Create(Input input,
                                                              const npy::Header& header,
                                                              std::optional<Input> ids) {
    if (header.shape.size() != 2) {
      return input.Refuse("its shape ", ShowShape(header.shape),
                          " is not a matrix's; a table has rows and columns");
    }
    const MatrixShape shape{
        header.shape[0],
        header.shape[1] - (header.scaled ? Declare(*header.scaled).scale_bytes : 0), false,
        ids.has_value(), header.scaled.value_or(DType::kFloat32)};
    const auto number_bytes = static_cast<int64_t>(header.type->bytes);
    EMBANK_RETURN_IF_ERROR(CheckShape(input, "", shape, number_bytes, 0));
    std::unique_ptr<ArrayReader> reader(
        new ArrayReader(std::move(input), header, shape, std::move(ids)));
    if (header.by_columns) {
      EMBANK_ASSIGN_OR_RETURN(reader->columns_,
                              OpenColumns(reader->input_, shape.rows * shape.dim * number_bytes));
    }
    return reader;
  }

  const MatrixShape& shape() const override { return shape_; }

  absl::Status Read(size_t count, Vectors& vectors) override {
    vectors.values.resize(count * shape_.dim);
    EMBANK_RETURN_IF_ERROR(columns_ ? ReadByColumns(*columns_, count, vectors.values)
                                    : ReadByRows(vectors));
    if (const auto problem = FindNotFinite(vectors.values, shape_.dim, next_row_))
      return input_.Refuse(*problem);
    next_row_ += static_cast<int64_t>(count);
    if (!ids_) return absl::OkStatus();
    EMBANK_ASSIGN_OR_RETURN(const std::string_view ids,
                            ids_->Take(count * sizeof(int64_t), "its IDs"));
    vectors.ids.resize(count);
    memcpy(vectors.ids.data(), ids.data(), ids.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Finish() override {
    EMBANK_RETURN_IF_ERROR(input_.Finish());
    return std::vector<std::string>();
  }

 private:
  ArrayReader(Input input, npy::Header header, MatrixShape shape, std::optional<Input> ids)
      : input_(std::move(input)), header_(std::move(header)), shape_(shape), ids_(std::move(ids)) {}

  // Converts the numbers in raw_ to floats.
  void Convert(std::span<float> out) {
    const size_t width = header_.type->bytes;
    for (size_t i = 0; header_.big_endian && i < raw_.size(); i += width)
      std::reverse(&raw_[i], &raw_[i] + width);
    header_.type->convert(raw_.data(), out);
  }

  absl::Status ReadScaled(DType dtype, Vectors& vectors) {
    const std::span<float> out = vectors.values;
    const size_t count = out.size() / shape_.dim;
    const size_t row_bytes = RowBytes(dtype, shape_.dim);
    EMBANK_ASSIGN_OR_RETURN(const std::string_view bytes, input_.Take(count * row_bytes, kNumbers));
    vectors.stored.assign(BytesOf(bytes).begin(), BytesOf(bytes).end());
    DecodeRows(dtype, shape_.dim, RowsAt(BytesOf(bytes).data(), count, row_bytes),
               RowsAt(std::as_writable_bytes(out).data(), count, shape_.dim * sizeof(float)));
    return absl::OkStatus();
  }

  absl::Status ReadByRows(Vectors& vectors) {
    if (header_.scaled) return ReadScaled(*header_.scaled, vectors);
    const std::span<float> out = vectors.values;
    EMBANK_ASSIGN_OR_RETURN(const std::string_view bytes,
                            input_.Take(out.size() * header_.type->bytes, kNumbers));
    raw_.assign(BytesOf(bytes).begin(), BytesOf(bytes).end());
    Convert(out);
    return absl::OkStatus();
  }

  absl::Status ReadByColumns(const Columns& columns, size_t count, std::span<float> out) {
    const auto width = static_cast<int64_t>(header_.type->bytes);
    std::vector<float> column(count);
    raw_.resize(count * width);
    for (int64_t c = 0; c < shape_.dim; ++c) {
      EMBANK_RETURN_IF_ERROR(
          ReadFrom(*columns.file, columns.start + (c * shape_.rows + next_row_) * width, raw_));
      Convert(column);
      for (size_t row = 0; row < count; ++row) out[row * shape_.dim + c] = column[row];
    }
    return absl::OkStatus();
  }

  Input input_;
  const npy::Header header_;
  const MatrixShape shape_;
  std::optional<Input> ids_;
  std::optional<Columns> columns_;
  std::vector<std::byte> raw_;
  int64_t next_row_ = 0;
};

// Describes the first few tensors, each on a line.
std::string ListTensors(std::span<const safetensors::Tensor* const> tensors) {
  constexpr size_t kMostListed = 20;
  std::string list;
  for (const safetensors::Tensor* tensor : tensors.first(std::min(tensors.size(), kMostListed))) {
    absl::StrAppend(&list, "\n  ", Quote(tensor->name), " ", ShowShape(tensor->shape), " ",
                    absl::CHexEscape(tensor->dtype.substr(0, 16)));
  }
  if (tensors.size() > kMostListed)
    absl::StrAppend(&list, "\n  and ", tensors.size() - kMostListed, " more");
  return list;
}

absl::Status SkipTo(Input& input, int64_t data_start, const safetensors::Tensor& tensor) {
  if (tensor.begin > input.MostRemaining()) {
    return input.Refuse("its header puts tensor ", Quote(tensor.name),
                        " beyond the end of the file");
  }
  return input.Skip(data_start - input.position() + tensor.begin, "what comes before the tensor");
}

}  // namespace

absl::StatusOr<safetensors::Header> ReadSafetensorsHeader(Input& input) {
  EMBANK_ASSIGN_OR_RETURN(std::string_view bytes,
                          input.Take(safetensors::kLengthBytes, "the header"));
  const auto length = Load<uint64_t>(BytesOf(bytes).data(), 0);
  if (length > safetensors::kMostHeaderBytes) {
    return input.Refuse("its safetensors header claims to be ",
                        FormatBytes(static_cast<double>(length)), " long");
  }
  EMBANK_ASSIGN_OR_RETURN(bytes, input.Take(length, "the header"));
  absl::StatusOr<safetensors::Header> header = safetensors::Parse(bytes);
  if (!header.ok()) return input.Refuse(header.status().message());
  return header;
}

absl::StatusOr<const safetensors::Tensor*> PickTensor(const Input& input,
                                                      const safetensors::Header& header,
                                                      const std::string& name) {
  if (const safetensors::Tensor* named = name.empty() ? nullptr : header.Find(name)) return named;
  std::vector<const safetensors::Tensor*> matrices;
  std::vector<const safetensors::Tensor*> others;
  for (const safetensors::Tensor& tensor : header.tensors) {
    const bool fits = tensor.shape.size() == 2 && FindSafetensorsType(tensor.dtype) != nullptr;
    (fits ? matrices : others).push_back(&tensor);
  }
  if (name.empty() && matrices.size() == 1) return matrices[0];
  if (matrices.empty()) {
    return input.Refuse("it has no tensor that is a matrix of F16, BF16, F32, F64 or integers",
                        ListTensors(others));
  }
  // A model's token table has the most rows.
  std::stable_sort(matrices.begin(), matrices.end(),
                   [](const auto* a, const auto* b) { return a->shape[0] > b->shape[0]; });
  return input.Refuse(
      name.empty() ? "several of its tensors could be a table" : "it has no tensor " + Quote(name),
      "; pick one with --tensor, or tensor=:", ListTensors(matrices));
}

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenNpy(Input input) {
  EMBANK_ASSIGN_OR_RETURN(const npy::Header header, npy::ReadHeader(input));
  return ArrayReader::Create(std::move(input), header, std::nullopt);
}

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSafetensors(Input input,
                                                              const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(const safetensors::Header header, ReadSafetensorsHeader(input));
  EMBANK_ASSIGN_OR_RETURN(const safetensors::Tensor* tensor, PickTensor(input, header, name));
  const NumberType* type = FindSafetensorsType(tensor->dtype);
  if (type == nullptr)
    return input.Refuse("tensor ", Quote(tensor->name), " is of type ", Quote(tensor->dtype),
                        ", which a table cannot be");

  std::optional<DType> scaled;
  if (const auto noted = header.metadata.find(safetensors::kDType);
      noted != header.metadata.end()) {
    scaled = FindStoredType(noted->second);
    if (!scaled || Declare(*scaled).scale_bytes == 0 || tensor->dtype != "U8")
      return input.Refuse("tensor ", Quote(tensor->name), " cannot be rows of ",
                          Quote(noted->second));
  }
  const int64_t data_start = input.position();
  std::optional<Input> ids;
  if (header.metadata.contains(safetensors::kHasIds) && tensor->shape.size() == 2) {
    const safetensors::Tensor* list = header.Find(safetensors::kIds);
    if (list == nullptr || list->dtype != "I64" || list->shape != std::vector{tensor->shape[0]}) {
      return input.Refuse("it should have an int64 tensor \"ids\" with an ID for each row");
    }
    EMBANK_ASSIGN_OR_RETURN(ids, input.Reopen());
    EMBANK_RETURN_IF_ERROR(SkipTo(*ids, data_start, *list));
  }
  EMBANK_RETURN_IF_ERROR(SkipTo(input, data_start, *tensor));
  return ArrayReader::Create(
      std::move(input), {.type = type, .shape = tensor->shape, .scaled = scaled}, std::move(ids));
}

}  // namespace embank::io
