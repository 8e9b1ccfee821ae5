// `embank import` and `embank export`.
#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/flags/table_flags.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "io/base/output.h"
#include "io/vectors/matrix_writer.h"
#include "io/vectors/text_lines.h"

namespace embank::cli {
namespace {

absl::StatusOr<ImportOptions> OptionsOf(const ImportFlags& flags) {
  ImportOptions options{.tensor = flags.tensor,
                        .reserved_rows = flags.reserved_rows,
                        .grow = flags.grow,
                        .replace = flags.replace,
                        .header = flags.header,
                        .has_words = flags.has_words,
                        .words_are_ids = flags.words_are_ids};
  EMBANK_ASSIGN_OR_RETURN(options.dtype, ParseDType(flags.dtype));
  EMBANK_ASSIGN_OR_RETURN(options.optimizer,
                          ChooseOptimizer(flags.optimizer, options.dtype, flags.lr));
  return options;
}

absl::Status CheckFilesDiffer(const VectorFlags& flags) {
  std::error_code ignored;
  if (!std::filesystem::equivalent(flags.path, flags.words_file, ignored)) return absl::OkStatus();
  return absl::InvalidArgumentError("--words names the file of vectors; give it one of its own");
}

Json Describe(const Table& table, const std::string& path) {
  return {{"path", path},
          {"table", table.name()},
          {"rows", table.rows() == kAnyKey ? Json() : Json(table.rows())},
          {"dim", table.dim()},
          {"stored_rows", table.stored_rows()}};
}

std::string Show(const Table& table) {
  return absl::StrCat("table ", Quote(table.name()), " (", RowsToString(table.rows()), " x ",
                      table.dim(), ")");
}

}  // namespace

absl::StatusOr<int> Import(const ImportFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(ImportOptions options, OptionsOf(flags));
  std::unique_ptr<io::Output> words;
  if (!flags.words_file.empty()) {
    if (flags.words_are_ids)
      return absl::InvalidArgumentError("with --words-are-ids, there are no words for --words");
    EMBANK_RETURN_IF_ERROR(CheckFilesDiffer(flags));
    EMBANK_ASSIGN_OR_RETURN(words, io::Output::Create(flags.words_file));
    options.on_word = [&](std::string_view word) {
      if (word.find_first_of("\r\n") != std::string_view::npos) {
        return absl::InvalidArgumentError("--words: the word " + Quote({word.data(), word.size()}) +
                                          " cannot stand on a line of its own");
      }
      return words->Write(std::string(word) + '\n');
    };
  }
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  absl::StatusOr<Imported> imported;
  {
    LongJob job("importing");
    options.progress = job.bar();
    imported = client.ImportTable(flags.table, flags.path, options);
  }
  EMBANK_RETURN_IF_ERROR(AsFailure(imported.status()));
  if (words && imported->has_words)
    EMBANK_RETURN_IF_ERROR(About("the table was imported, but not its words", words->Commit()));
  if (words && !imported->has_words)
    imported->warnings.push_back(Quote(flags.path) + " has no words, so --words wrote nothing");
  for (const std::string& warning : imported->warnings)
    std::cerr << "embank: warning: " << warning << '\n';
  Json report = Describe(imported->table, flags.path);
  report["warnings"] = imported->warnings;
  if (flags.json) PrintJson(report);
  if (!flags.json)
    std::cout << "imported " << Show(imported->table) << " from " << Quote(flags.path) << '\n';
  return kDone;
}

absl::StatusOr<int> Export(const ExportFlags& flags) {
  ExportOptions options{.reserved_rows = flags.reserved_rows, .stored_only = flags.stored_only};
  EMBANK_ASSIGN_OR_RETURN(options.format, flags.format.empty() ? io::FormatOfPath(flags.path)
                                                               : ParseFileFormat(flags.format));
  EMBANK_ASSIGN_OR_RETURN(options.dtype, ParseDType(flags.dtype));
  std::optional<io::Input> words;
  std::optional<io::Lines> lines;
  if (!flags.words_file.empty()) {
    EMBANK_RETURN_IF_ERROR(CheckFilesDiffer(flags));
    EMBANK_ASSIGN_OR_RETURN(words, io::Input::Open(flags.words_file));
    EMBANK_RETURN_IF_ERROR(io::SkipByteOrderMark(*words));
    options.next_word =
        [&each = lines.emplace(*words)]() -> absl::StatusOr<std::optional<std::string>> {
      EMBANK_ASSIGN_OR_RETURN(const std::string_view line, each.Next());
      return line.empty() ? std::nullopt : std::optional(std::string(line));
    };
  }
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  EMBANK_ASSIGN_OR_RETURN(const Table table, client.OpenTable(flags.table));
  {
    LongJob job("exporting");
    options.progress = job.bar();
    EMBANK_RETURN_IF_ERROR(AsFailure(table.Export(flags.path, options)));
  }
  if (flags.json) PrintJson(Describe(table, flags.path));
  if (!flags.json) std::cout << "exported " << Show(table) << " to " << Quote(flags.path) << '\n';
  return kDone;
}

}  // namespace embank::cli
