#include "io/vectors/model_index.h"

#include <algorithm>
#include <exception>
#include <map>
#include <set>
#include <utility>

#include "common/base/status_macros.h"
#include "io/base/json.h"
#include "io/vectors/array_reader.h"
#include "io/vectors/text_lines.h"

namespace embank::io {
namespace {

constexpr size_t kMostIndexBytes = size_t{32} << 20;  // Models with many experts come to 15 MB.

using WeightMap = std::map<std::string, std::string>;  // From a tensor to its file.

absl::StatusOr<WeightMap> ReadWeightMap(Input& index) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view text, index.Peek(kMostIndexBytes + 1));
  if (text.size() > kMostIndexBytes)
    return index.Refuse("it is JSON, and too long for the index of a safetensors model");
  try {
    const auto json = ParseJson<nlohmann::json>(text);
    if (json.contains("weight_map")) return json.at("weight_map").get<WeightMap>();
  } catch (const std::exception& error) {
    return index.Refuse("it is JSON, but no valid index of a safetensors model: ",
                        Quote(Shorten(error.what(), 200)));
  }
  return index.Refuse("it is JSON, but lacks the \"weight_map\" of a model.safetensors.index.json");
}

// An index comes from anywhere, so it may name only files in its own folder, or below.
absl::StatusOr<Input> OpenListedFile(const Input& index, const std::string& name) {
  const Path relative(name);
  if (relative.is_absolute() || !IsPrintableUtf8(name) ||
      std::find(relative.begin(), relative.end(), Path("..")) != relative.end())
    return index.Refuse("it lists ", ShowText(name), ", which is no file of its folder");
  if (!name.ends_with(".safetensors"))
    return index.Refuse("it lists ", ShowText(name), ", which is no .safetensors file");
  const std::string& path = index.path().native();  // It may be a URL.
  return index.OpenOther(path.substr(0, path.rfind('/') + 1) + name);
}

absl::StatusOr<std::string> PickListedTensor(const Input& index, const WeightMap& files,
                                             const std::string& name) {
  if (files.contains(name)) return name;
  std::set<std::string> seen;
  safetensors::Header all;
  for (const auto& [listed, file] : files) {
    if (!seen.insert(file).second) continue;
    absl::StatusOr<Input> input = OpenListedFile(index, file);
    if (absl::IsNotFound(input.status())) {
      return WithNote(input.status(),
                      name.empty() ? "with --tensor, or tensor=, only that tensor's file is needed"
                                   : "the index has no tensor " + Quote(name));
    }
    EMBANK_RETURN_IF_ERROR(input.status());
    EMBANK_ASSIGN_OR_RETURN(safetensors::Header header, ReadSafetensorsHeader(*input));
    for (safetensors::Tensor& tensor : header.tensors) {
      if (const auto found = files.find(tensor.name); found != files.end() && found->second == file)
        all.tensors.push_back(std::move(tensor));
    }
  }
  EMBANK_ASSIGN_OR_RETURN(const safetensors::Tensor* tensor, PickTensor(index, all, name));
  return tensor->name;
}

}  // namespace

bool StartsLikeJson(std::string_view start) {
  const auto take = [&](char mark) {
    start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
    if (!start.starts_with(mark)) return false;
    start.remove_prefix(1);
    return true;
  };
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  if (!take('{') || !take('"')) return false;
  start.remove_prefix(std::min(start.find_first_of("\"\r\n"), start.size()));
  return take('"') && take(':');
}

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenModelIndex(Input index, const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(const WeightMap files, ReadWeightMap(index));
  EMBANK_ASSIGN_OR_RETURN(const std::string tensor, PickListedTensor(index, files, name));
  EMBANK_ASSIGN_OR_RETURN(Input input, OpenListedFile(index, files.at(tensor)));
  return OpenSafetensors(std::move(input), tensor);
}

}  // namespace embank::io
