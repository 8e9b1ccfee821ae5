#include "io/checkpoint/manifest.h"

#include <optional>
#include <set>
#include <stdexcept>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"
#include "io/base/checksum.h"
#include "io/base/json.h"

namespace embank::io {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kSealKey = R"("manifest_xxh3": ")";
constexpr size_t kSealDigits = 16;

template <typename Choice>
Json WriteChoice(Choice choice) {
  const Declaration declaration = Declare(choice);
  Json entry = {{"kind", declaration.name}};
  for (const Setting& setting : declaration.settings) entry[setting.key] = *setting.value;
  return entry;
}

template <typename Choice>
Choice ReadChoice(const Json& entry) {
  const auto kind = entry.at("kind").get<std::string>();
  for (Choice& choice : EachKind<Choice>()) {
    const Declaration declaration = Declare(choice);
    if (kind != declaration.name) continue;
    for (const Setting& setting : declaration.settings)
      entry.at(setting.key).get_to(*setting.value);
    return choice;
  }
  throw std::runtime_error("it names the unknown kind " + Quote(kind));
}

DType ReadStoredType(const Json& entry) {
  const auto name = entry.get<std::string>();
  if (const std::optional<DType> dtype = FindStoredType(name)) return *dtype;
  throw std::runtime_error("it names the dtype " + Quote(name));
}

uint64_t ReadDecimal(const Json& entry) {
  uint64_t value = 0;
  if (absl::SimpleAtoi(entry.get<std::string>(), &value)) return value;
  throw std::runtime_error("a table's ID or seed is malformed");
}

Json WriteFile(const SavedFile& file) {
  return {{"name", file.name}, {"bytes", file.bytes}, {"xxh3", file.checksum}};
}

SavedFile ReadFile(const Json& entry) {
  SavedFile file{entry.at("name").get<std::string>(), CountOf(entry.at("bytes")),
                 entry.at("xxh3").get<std::string>()};
  if (file.name.empty() || file.name == "." || file.name == ".." || !IsPrintableUtf8(file.name) ||
      file.name.find('/') != std::string::npos) {
    throw std::runtime_error("it names the file " + Quote(file.name) +
                             ", which is not in the checkpoint's own folder");
  }
  return file;
}

Json WriteTable(const SavedTable& table) {
  const TableSpec& spec = table.spec;
  Json files = Json::array();
  int64_t first_row = 0;
  for (const SavedFile& file : table.files) {
    Json& entry = files.emplace_back(WriteFile(file));
    if (!spec.grow) entry["first_row"] = first_row;
    entry["rows"] = file.rows;
    first_row += file.rows;
  }
  // The ID and the seed are text, because many readers of JSON round numbers above 2^53.
  return {{"name", spec.name},
          {"id", absl::StrCat(table.id)},
          {"rows", spec.rows == kAnyKey ? Json() : Json(spec.rows)},
          {"dim", spec.dim},
          {"dtype", ToString(spec.dtype)},
          {"grow", spec.grow},
          {"admit_probability", spec.admit_probability},
          {"seed", absl::StrCat(spec.seed.value_or(0))},
          {"init", WriteChoice(spec.init)},
          {"optimizer", WriteChoice(spec.optimizer)},
          {"step", table.step},
          {"files", std::move(files)}};
}

TableSpec ReadSpec(const Json& entry) {
  TableSpec spec{.name = entry.at("name").get<std::string>(),
                 .rows = entry.at("rows").is_null() ? kAnyKey : CountOf(entry.at("rows")),
                 .dim = CountOf(entry.at("dim")),
                 .grow = entry.at("grow").get<bool>(),
                 .admit_probability = entry.at("admit_probability").get<double>()};
  spec.dtype = ReadStoredType(entry.at("dtype"));
  spec.seed = ReadDecimal(entry.at("seed"));
  spec.init = ReadChoice<Initializer>(entry.at("init"));
  spec.optimizer = ReadChoice<Optimizer>(entry.at("optimizer"));
  const absl::StatusOr<TableSpec> resolved = ResolveSpec(spec);
  if (!resolved.ok()) throw std::runtime_error(std::string(resolved.status().message()));
  return *resolved;
}

SavedTable ReadTable(const Json& entry) {
  SavedTable table{ReadSpec(entry), ReadDecimal(entry.at("id")), CountOf(entry.at("step"))};
  if (table.id == 0) throw std::runtime_error("a table's ID is 0");
  int64_t rows = 0;
  bool sound = table.step <= int64_t{1} << 62;
  for (const Json& listed : entry.at("files").get_ref<const Json::array_t&>()) {
    SavedFile& file = table.files.emplace_back(ReadFile(listed));
    file.rows = CountOf(listed.at("rows"));
    sound = sound && file.bytes <= kMostDataFileBytes && file.rows <= file.bytes &&
            (table.spec.grow || CountOf(listed.at("first_row")) == rows);
    if (sound) rows += file.rows;
  }
  if (!sound || (!table.spec.grow && rows != table.spec.rows)) {
    throw std::runtime_error("the files of table " + Quote(table.spec.name) +
                             " do not hold each of its rows once");
  }
  return table;
}

}  // namespace

int64_t SavedTable::stored_rows() const {
  int64_t rows = 0;
  for (const SavedFile& file : files) rows += file.rows;
  return rows;
}

std::vector<const SavedFile*> Manifest::files() const {
  std::vector<const SavedFile*> all = {&extra};
  for (const SavedTable& table : tables) {
    for (const SavedFile& file : table.files) all.push_back(&file);
  }
  return all;
}

// Either mark is enough, so that one damaged place cannot hide both.
bool IsOwnManifest(std::string_view text) {
  return text.find(kCheckpointFormat) != std::string_view::npos ||
         text.find(kSealKey) != std::string_view::npos;
}

void Seal(std::string& text) {
  const size_t key = text.find(kSealKey);
  const size_t digits = key + kSealKey.size();
  if (key == std::string::npos || digits + kSealDigits > text.size()) return;
  text.replace(digits, kSealDigits, kSealDigits, '0');
  text.replace(digits, kSealDigits, Checksum({BytesOf(text)}));
}

std::string Compose(const Manifest& manifest) {
  Json entries = {{"format", kCheckpointFormat},
                  {"version", kCheckpointVersion},
                  {"manifest_xxh3", std::string(kSealDigits, '0')},
                  {"saved_at_ns", manifest.saved_at_ns},
                  {"saved_from", manifest.shards},
                  {"folder_xxh3", manifest.folder_checksum},
                  {"extra", WriteFile(manifest.extra)},
                  {"tables", Json::array()}};
  for (const SavedTable& table : manifest.tables) entries["tables"].push_back(WriteTable(table));
  std::string text = entries.dump(1) + "\n";
  Seal(text);
  return text;
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) try {
  const auto entries = ParseJson<Json>(text);
  if (entries.at("format") != kCheckpointFormat)
    throw std::runtime_error("it is not an embank checkpoint's");
  if (const int64_t version = CountOf(entries.at("version")); version > kCheckpointVersion) {
    return absl::FailedPreconditionError(absl::StrCat("it has format version ", version,
                                                      ", and this embank reads up to ",
                                                      kCheckpointVersion, "; upgrade embank"));
  }
  Manifest manifest{CountOf(entries.at("saved_at_ns")), {}, ReadFile(entries.at("extra"))};
  entries.at("saved_from").get_to(manifest.shards);
  entries.at("folder_xxh3").get_to(manifest.folder_checksum);
  std::set<std::string> names;
  for (const Json& table : entries.at("tables").get_ref<const Json::array_t&>()) {
    if (!names.insert(manifest.tables.emplace_back(ReadTable(table)).spec.name).second ||
        std::ssize(names) > kMaxTables) {
      throw std::runtime_error("it lists a table twice, or too many");
    }
  }
  std::string sealed(text);
  Seal(sealed);
  if (sealed != text || text.find(kSealKey) == std::string_view::npos)
    throw std::runtime_error("its checksum does not match");
  return manifest;
} catch (const Json::exception& error) {
  return absl::DataLossError("it is damaged: " + Quote(error.what()));
} catch (const std::runtime_error& error) {
  return absl::DataLossError(absl::StrCat("it is damaged: ", error.what()));
}

}  // namespace embank::io
