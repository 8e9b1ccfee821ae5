// `embank save` and `embank restore`.
#include <fcntl.h>

#include <algorithm>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/flags/table_choices.h"
#include "common/base/status_macros.h"
#include "io/base/output.h"
#include "io/base/system.h"

namespace embank::cli {
namespace {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor file, io::Open(path, O_RDONLY));
  EMBANK_ASSIGN_OR_RETURN(const int64_t size, io::SizeOf(file, path));
  std::string text(size, 0);
  EMBANK_RETURN_IF_ERROR(io::ReadAt(file, path, 0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<int> Report(const char* verb, const std::string& path, const CheckpointInfo& info,
                           const Client& client, bool json, const std::vector<std::string>& notes) {
  int64_t bytes = info.extra_bytes;
  Json tables = Json::array();
  for (const CheckpointTable& table : info.tables) {
    bytes += table.bytes;
    tables.push_back(
        {{"name", table.spec.name}, {"stored_rows", table.stored_rows}, {"step", table.step}});
  }
  if (json) {
    PrintJson({{"path", path},
               {"bytes", bytes},
               {"tables", tables},
               {"shards", client.addresses()},
               {"notes", notes}});
  } else {
    std::cout << verb << " " << Quote(path) << ": " << Plural(std::ssize(tables), "table") << ", "
              << Bytes(bytes) << ", " << Plural(std::ssize(client.addresses()), "shard") << '\n';
  }
  return kDone;
}

absl::StatusOr<RestoreOptions> RestoreOptionsOf(const RestoreFlags& flags) {
  RestoreOptions options{.weights_only = flags.weights_only, .lost_only = flags.lost_only};
  if (flags.tables.empty()) return options;
  std::vector<TableChoice>& all = options.tables.emplace();
  for (const std::string& list : flags.tables) {
    EMBANK_ASSIGN_OR_RETURN(const std::vector<TableChoice> choices, ParseTableChoices(list));
    all.insert(all.end(), choices.begin(), choices.end());
  }
  return options;
}

// The saved tables that a restore takes, as the cluster is to have them.
absl::StatusOr<std::vector<CheckpointTable>> TablesToRestore(
    const std::vector<CheckpointTable>& saved, const RestoreOptions& options) {
  std::vector<CheckpointTable> tables;
  if (options.tables) {
    for (const TableChoice& choice : *options.tables) {
      const auto found = std::find_if(saved.begin(), saved.end(), [&](const CheckpointTable& one) {
        return one.spec.name == choice.saved;
      });
      if (found == saved.end()) {
        return absl::NotFoundError(
            "the checkpoint has no table " + Quote(choice.saved) + ", only " +
            ListSome(saved.size(), [&](size_t i) { return Quote(saved[i].spec.name); }));
      }
      tables.emplace_back(*found).spec.name = choice.name;
    }
  } else {
    tables = saved;
  }
  if (options.weights_only) {
    for (CheckpointTable& table : tables) table.step = 0;
  }
  return tables;
}

}  // namespace

absl::StatusOr<int> Save(const SaveFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const std::string extra,
                          flags.extra_file.empty() ? std::string() : ReadFile(flags.extra_file));
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  SaveOptions options{.extra = extra, .incremental = flags.incremental};
  if (!flags.tables.empty()) options.tables = flags.tables;
  if (flags.keep_last > 0) options.keep_last = flags.keep_last;
  {
    LongJob job("saving");
    options.progress = job.bar();
    EMBANK_RETURN_IF_ERROR(AsFailure(client.Save(flags.path, options)));
  }
  EMBANK_ASSIGN_OR_RETURN(const CheckpointInfo info, InspectCheckpoint(flags.path));
  return Report("saved", flags.path, info, client, flags.json, {});
}

absl::StatusOr<int> Restore(const RestoreFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(RestoreOptions options, RestoreOptionsOf(flags));
  std::string path = flags.path;
  if (flags.latest) {
    EMBANK_ASSIGN_OR_RETURN(const auto latest, LatestCheckpoint(path));
    if (!latest) return absl::NotFoundError("there is no complete checkpoint in " + Quote(path));
    path = *latest;
  }
  // Connecting would form a cluster of blank shards, or wait for dead ones.
  absl::StatusOr<CheckpointInfo> info = InspectCheckpoint(path);
  EMBANK_RETURN_IF_ERROR(AsFailure(info.status()));
  EMBANK_ASSIGN_OR_RETURN(info->tables, TablesToRestore(info->tables, options));
  std::unique_ptr<io::Output> extra_file;
  if (!flags.extra_file.empty()) {
    EMBANK_ASSIGN_OR_RETURN(extra_file, io::Output::Create(flags.extra_file));
  }
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  std::vector<std::string> notes;
  options.on_note = [&notes](const std::string& note) { notes.push_back(note); };
  absl::StatusOr<std::string> extra;
  {
    LongJob job("restoring");
    options.progress = job.bar();
    extra = client.Restore(path, options);
  }
  // Only now, because they would run into the bar.
  for (const std::string& note : notes) std::cerr << "embank: note: " << note << '\n';
  EMBANK_RETURN_IF_ERROR(AsFailure(extra.status()));
  if (extra_file) EMBANK_RETURN_IF_ERROR(extra_file->Write(*extra));
  if (extra_file) EMBANK_RETURN_IF_ERROR(extra_file->Commit());
  return Report("restored", path, *info, client, flags.json, notes);
}

}  // namespace embank::cli
