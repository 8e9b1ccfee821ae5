#include "io/checkpoint/manifest.h"

#include <algorithm>
#include <optional>
#include <set>
#include <stdexcept>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/features.h"
#include "common/model/spec.h"
#include "io/base/checksum.h"
#include "io/base/json.h"

namespace embank::io {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kSealKey = R"("manifest_xxh3": ")";
constexpr size_t kSealDigits = 16;

// Release 0.1.0 ignores the keys that were added since, and drops them when it composes.
enum class Keys { kOfFirstRelease, kAll };

template <typename Choice>
Json WriteChoice(Choice choice) {
  const Declaration declaration = Declare(choice);
  Json entry = {{"kind", declaration.name}};
  for (const Setting& setting : declaration.settings) {
    if (!setting.is_off()) entry[setting.key] = *setting.value;
  }
  return entry;
}

template <typename Choice>
Choice ReadChoice(const Json& entry) {
  const auto kind = entry.at("kind").get<std::string>();
  for (Choice& choice : EachKind<Choice>()) {
    const Declaration declaration = Declare(choice);
    if (kind != declaration.name) continue;
    for (const Setting& setting : declaration.settings) {
      if (!setting.is_optional || entry.contains(setting.key))
        entry.at(setting.key).get_to(*setting.value);
    }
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
  throw std::runtime_error("a table's ID, seed or cut is malformed");
}

Json WriteFile(const SavedFile& file) {
  return {{"name", file.name}, {"bytes", file.bytes}, {"xxh3", file.checksum}};
}

SavedFile ReadFile(const Json& entry) {
  SavedFile file{entry.at("name").get<std::string>(), CountOf(entry.at("bytes")),
                 entry.at("xxh3").get<std::string>()};
  if (!IsPlainName(file.name)) {
    throw std::runtime_error("it names the file " + Quote(file.name) +
                             ", which is not in the checkpoint's own folder");
  }
  return file;
}

Json WriteFiles(const std::vector<SavedFile>& listed, bool consecutive) {
  Json files = Json::array();
  int64_t first_row = 0;
  for (const SavedFile& file : listed) {
    Json& entry = files.emplace_back(WriteFile(file));
    if (consecutive) entry["first_row"] = first_row;
    entry["rows"] = file.rows;
    first_row += file.rows;
  }
  return files;
}

// False unless they are of a size that embank writes, and follow each other if they should.
bool ReadFiles(const Json& entries, bool consecutive, std::vector<SavedFile>& files) {
  int64_t rows = 0;
  for (const Json& listed : entries.get_ref<const Json::array_t&>()) {
    SavedFile& file = files.emplace_back(ReadFile(listed));
    file.rows = CountOf(listed.at("rows"));
    if (file.bytes > kMostDataFileBytes || file.rows > file.bytes ||
        (consecutive && CountOf(listed.at("first_row")) != rows)) {
      return false;
    }
    rows += file.rows;
  }
  return true;
}

int64_t SumOf(const std::vector<SavedFile>& files, int64_t SavedFile::*field) {
  int64_t sum = 0;
  for (const SavedFile& file : files) sum += file.*field;
  return sum;
}

Json WriteTable(const SavedTable& table, Keys keys) {
  const TableSpec& spec = table.spec;
  // The ID and the seed are text, because many readers of JSON round numbers above 2^53.
  Json entry = {{"name", spec.name},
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
                {"files", WriteFiles(table.files, !spec.grow && !table.incremental)}};
  if (spec.max_rows != 0) entry["max_rows"] = spec.max_rows;
  if (keys == Keys::kOfFirstRelease) return entry;
  entry["cut"] = absl::StrCat(table.cut);
  if (table.mirror != 0) entry["mirror"] = absl::StrCat(table.mirror);
  entry["stored_rows"] = table.stored_rows();
  if (table.incremental) {
    entry["incremental"] = true;
    entry["ids"] = WriteFiles(table.ids, false);
    entry["removed"] = WriteFiles(table.removed, false);
  }
  return entry;
}

TableSpec ReadSpec(const Json& entry) {
  TableSpec spec{.name = entry.at("name").get<std::string>(),
                 .rows = entry.at("rows").is_null() ? kAnyKey : CountOf(entry.at("rows")),
                 .dim = CountOf(entry.at("dim")),
                 .grow = entry.at("grow").get<bool>(),
                 .admit_probability = entry.at("admit_probability").get<double>()};
  if (entry.contains("max_rows")) spec.max_rows = CountOf(entry.at("max_rows"));
  spec.dtype = ReadStoredType(entry.at("dtype"));
  spec.seed = ReadDecimal(entry.at("seed"));
  spec.init = ReadChoice<Initializer>(entry.at("init"));
  spec.optimizer = ReadChoice<Optimizer>(entry.at("optimizer"));
  const absl::StatusOr<TableSpec> resolved = ResolveSpec(spec);
  if (!resolved.ok()) throw std::runtime_error(std::string(resolved.status().message()));
  return *resolved;
}

bool ReadDelta(const Json& entry, SavedTable& table) {
  table.live_rows = CountOf(entry.at("stored_rows"));
  return ReadFiles(entry.at("ids"), false, table.ids) &&
         ReadFiles(entry.at("removed"), false, table.removed) &&
         (table.spec.grow || table.removed.empty()) &&
         std::equal(table.files.begin(), table.files.end(), table.ids.begin(), table.ids.end(),
                    [](const SavedFile& a, const SavedFile& b) { return a.rows == b.rows; });
}

SavedTable ReadTable(const Json& entry) {
  SavedTable table{ReadSpec(entry), ReadDecimal(entry.at("id")), CountOf(entry.at("step"))};
  if (table.id == 0) throw std::runtime_error("a table's ID is 0");
  if (entry.contains("cut")) table.cut = ReadDecimal(entry.at("cut"));
  if (entry.contains("mirror")) table.mirror = ReadDecimal(entry.at("mirror"));
  table.incremental = entry.value("incremental", false);
  const bool consecutive = !table.spec.grow && !table.incremental;
  if (table.step > int64_t{1} << 62 || !ReadFiles(entry.at("files"), consecutive, table.files) ||
      (consecutive && table.written_rows() != table.spec.rows) ||
      (table.incremental && !ReadDelta(entry, table))) {
    throw std::runtime_error("the files of table " + Quote(table.spec.name) +
                             " do not hold each of its rows once");
  }
  return table;
}

ParentName ReadParent(const Json& entry) {
  ParentName parent{entry.at("folder").get<std::string>(), entry.at("checksum").get<std::string>()};
  if (!parent.folder.empty() && !IsPlainName(parent.folder)) {
    throw std::runtime_error("it names the parent " + Quote(parent.folder) +
                             ", which is not beside the checkpoint's own folder");
  }
  return parent;
}

std::string ComposeWith(const Manifest& manifest, Keys keys) {
  Json entries = {{"format", kCheckpointFormat},
                  {"version", manifest.version()},
                  {"manifest_xxh3", std::string(kSealDigits, '0')},
                  {"saved_at_ns", manifest.saved_at_ns},
                  {"saved_from", manifest.shards},
                  {"folder_xxh3", manifest.folder_checksum},
                  {"extra", WriteFile(manifest.extra)}};
  if (keys == Keys::kAll) entries["keep_last"] = manifest.keep_last;
  if (manifest.parent) {
    entries["parent"] = {{"folder", manifest.parent->folder},
                         {"checksum", manifest.parent->checksum}};
  }
  Json tables = Json::array();
  for (const SavedTable& table : manifest.tables) tables.push_back(WriteTable(table, keys));
  entries["tables"] = std::move(tables);
  std::string text = entries.dump(1) + "\n";
  Seal(text);
  return text;
}

}  // namespace

int64_t SavedTable::stored_rows() const {
  if (!incremental) return written_rows();
  return spec.grow ? live_rows : spec.rows;
}

int64_t SavedTable::written_rows() const { return SumOf(files, &SavedFile::rows); }

int64_t SavedTable::removed_rows() const { return SumOf(removed, &SavedFile::rows); }

int64_t SavedTable::bytes() const {
  return SumOf(files, &SavedFile::bytes) + SumOf(ids, &SavedFile::bytes) +
         SumOf(removed, &SavedFile::bytes);
}

int64_t Manifest::version() const {
  const auto is_old = [](const SavedTable& table) { return AreInRelease(FeaturesOf(table.spec)); };
  if (!std::ranges::all_of(tables, is_old)) return 3;
  return parent ? 2 : 1;
}

std::vector<const SavedFile*> Manifest::files() const {
  std::vector<const SavedFile*> all = {&extra};
  for (const SavedTable& table : tables) {
    for (const std::vector<SavedFile>* list : {&table.files, &table.ids, &table.removed}) {
      for (const SavedFile& file : *list) all.push_back(&file);
    }
  }
  return all;
}

int64_t Manifest::bytes() const {
  int64_t sum = extra.bytes;
  for (const SavedTable& table : tables) sum += table.bytes();
  return sum;
}

bool Manifest::has_cuts() const {
  return std::any_of(tables.begin(), tables.end(),
                     [](const SavedTable& table) { return table.cut != 0; });
}

bool Manifest::has_deltas() const {
  return std::any_of(tables.begin(), tables.end(),
                     [](const SavedTable& table) { return table.incremental; });
}

bool IsPlainName(const std::string& name) {
  return !name.empty() && name != "." && name != ".." && IsPrintableUtf8(name) &&
         name.find('/') == std::string::npos;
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

std::string Compose(const Manifest& manifest) { return ComposeWith(manifest, Keys::kAll); }

std::string ComposeIdentity(const Manifest& manifest) {
  return ComposeWith(manifest, manifest.parent ? Keys::kAll : Keys::kOfFirstRelease);
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) try {
  const auto entries = ParseJson<Json>(text);
  if (entries.at("format") != kCheckpointFormat)
    throw std::runtime_error("it is not an embank checkpoint's");
  const int64_t version = CountOf(entries.at("version"));
  if (version > kNewestCheckpointVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version, ", and this embank reads up to ",
                     kNewestCheckpointVersion, "; upgrade embank"));
  }
  Manifest manifest{CountOf(entries.at("saved_at_ns")), {}, ReadFile(entries.at("extra"))};
  entries.at("saved_from").get_to(manifest.shards);
  entries.at("folder_xxh3").get_to(manifest.folder_checksum);
  manifest.keep_last = entries.value("keep_last", false);
  if (version == 2 || (version > 2 && entries.contains("parent")))
    manifest.parent = ReadParent(entries.at("parent"));
  std::set<std::string> names;
  for (const Json& table : entries.at("tables").get_ref<const Json::array_t&>()) {
    if (!names.insert(manifest.tables.emplace_back(ReadTable(table)).spec.name).second ||
        std::ssize(names) > kMaxTables) {
      throw std::runtime_error("it lists a table twice, or too many");
    }
  }
  if (manifest.has_deltas() != manifest.parent.has_value())
    throw std::runtime_error("its version does not match its tables");
  std::string sealed(text);
  Seal(sealed);
  const size_t key = text.find(kSealKey);
  if (sealed != text || key == std::string_view::npos)
    throw std::runtime_error("its checksum does not match");
  manifest.checksum = text.substr(key + kSealKey.size(), kSealDigits);
  return manifest;
} catch (const Json::exception& error) {
  return absl::DataLossError("it is damaged: " + Quote(error.what()));
} catch (const std::runtime_error& error) {
  return absl::DataLossError(absl::StrCat("it is damaged: ", error.what()));
}

}  // namespace embank::io
