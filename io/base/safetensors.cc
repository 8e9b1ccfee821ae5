#include "io/base/safetensors.h"

#include <algorithm>

#include "common/base/portable.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "io/base/json.h"
#include "io/base/number_types.h"

namespace embank::io::safetensors {
namespace {

using nlohmann::json;

Tensor ReadTensor(const std::string& name, const json& entry) {
  const json& offsets = entry.at("data_offsets");
  Tensor tensor{name,
                entry.at("dtype").get<std::string>(),
                {},
                CountOf(offsets.at(1)) - CountOf(offsets.at(0)),
                CountOf(offsets.at(0))};
  for (const json& size : entry.at("shape").get_ref<const json::array_t&>())
    tensor.shape.push_back(CountOf(size));
  const NumberType* type = FindSafetensorsType(tensor.dtype);
  auto expected = static_cast<int64_t>(type == nullptr ? 0 : type->bytes);
  for (int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(expected, size, &expected))
      throw std::runtime_error("tensor " + name + " has too large a shape");
  }
  if (tensor.bytes < 0 || (type != nullptr && tensor.bytes != expected)) {
    throw std::runtime_error("the offsets of tensor " + name + " do not match its shape");
  }
  return tensor;
}

}  // namespace

const Tensor* Header::Find(std::string_view name) const {
  const auto found = std::find_if(tensors.begin(), tensors.end(),
                                  [&](const Tensor& tensor) { return tensor.name == name; });
  return found == tensors.end() ? nullptr : &*found;
}

Tensor RowOfWeights(DType dtype, int64_t dim) {
  const StoredType type = Declare(dtype);
  return {kWeights,
          type.tensor_type,
          {dim + type.scale_bytes},
          static_cast<int64_t>(RowBytes(dtype, dim))};
}

void NoteDType(DType dtype, Header& header) {
  if (Declare(dtype).scale_bytes > 0) header.metadata[kDType] = Declare(dtype).name;
}

std::string Compose(const Header& header) {
  json entries = {{"__metadata__", header.metadata}};
  int64_t begin = 0;
  for (const Tensor& tensor : header.tensors) {
    entries[tensor.name] = {{"dtype", tensor.dtype},
                            {"shape", tensor.shape},
                            {"data_offsets", {begin, begin + tensor.bytes}}};
    begin += tensor.bytes;
  }
  std::string text = std::string(kLengthBytes, 0) + entries.dump();
  text.resize((text.size() + 63) / 64 * 64, ' ');
  Store<uint64_t>(reinterpret_cast<std::byte*>(text.data()), 0, text.size() - kLengthBytes);
  return text;
}

absl::StatusOr<Header> Parse(std::string_view text) try {
  const auto entries = ParseJson<json>(text);
  Header header;
  for (const auto& [name, entry] : entries.get_ref<const json::object_t&>()) {
    if (name != "__metadata__") {
      header.tensors.push_back(ReadTensor(name, entry));
    } else if (!entry.is_null()) {
      entry.get_to(header.metadata);
    }
  }
  return header;
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception& error) {
  return absl::InvalidArgumentError("its safetensors header is malformed: " + Quote(error.what()));
}

}  // namespace embank::io::safetensors
