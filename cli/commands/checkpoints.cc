// `embank save` and `embank restore`.
#include <fcntl.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "common/base/status_macros.h"
#include "io/base/output.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/reader.h"

namespace embank::cli {
namespace {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor file, io::Open(path, O_RDONLY));
  EMBANK_ASSIGN_OR_RETURN(const int64_t size, io::SizeOf(file, path));
  std::string text(size, 0);
  EMBANK_RETURN_IF_ERROR(io::ReadAt(file, path, 0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<int> Report(const char* verb, const std::string& path, const Client& client,
                           bool json) {
  EMBANK_ASSIGN_OR_RETURN(const io::Manifest manifest, io::ReadManifest(path));
  int64_t bytes = 0;
  for (const io::SavedFile* file : manifest.files()) bytes += file->bytes;
  Json tables = Json::array();
  for (const io::SavedTable& table : manifest.tables) {
    tables.push_back(
        {{"name", table.spec.name}, {"stored_rows", table.stored_rows()}, {"step", table.step}});
  }
  if (json) {
    PrintJson(
        {{"path", path}, {"bytes", bytes}, {"tables", tables}, {"shards", client.addresses()}});
  } else {
    std::cout << verb << " " << Quote(path) << ": " << Plural(std::ssize(tables), "table") << ", "
              << Bytes(bytes) << ", " << Plural(std::ssize(client.addresses()), "shard") << '\n';
  }
  return kDone;
}

}  // namespace

absl::StatusOr<int> Save(const SaveFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const std::string extra,
                          flags.extra_file.empty() ? std::string() : ReadFile(flags.extra_file));
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  SaveOptions options{.extra = extra};
  if (!flags.tables.empty()) options.tables = flags.tables;
  if (flags.keep_last > 0) options.keep_last = flags.keep_last;
  {
    LongJob job("saving");
    options.progress = job.bar();
    EMBANK_RETURN_IF_ERROR(AsFailure(client.Save(flags.path, options)));
  }
  return Report("saved", flags.path, client, flags.json);
}

absl::StatusOr<int> Restore(const RestoreFlags& flags) {
  std::string path = flags.path;
  if (flags.latest) {
    EMBANK_ASSIGN_OR_RETURN(const std::optional<io::Path> latest, LatestCheckpoint(path));
    if (!latest) return absl::NotFoundError("there is no complete checkpoint in " + Quote(path));
    path = *latest;
  }
  // Connecting would form a cluster of blank shards, or wait for dead ones.
  EMBANK_RETURN_IF_ERROR(AsFailure(io::CheckpointReader::Open(path).status()));
  std::unique_ptr<io::Output> extra_file;
  if (!flags.extra_file.empty()) {
    EMBANK_ASSIGN_OR_RETURN(extra_file, io::Output::Create(flags.extra_file));
  }
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  {
    LongJob job("restoring");
    const absl::StatusOr<std::string> extra = client.Restore(path, {.progress = job.bar()});
    EMBANK_RETURN_IF_ERROR(AsFailure(extra.status()));
    if (extra_file) EMBANK_RETURN_IF_ERROR(extra_file->Write(*extra));
    if (extra_file) EMBANK_RETURN_IF_ERROR(extra_file->Commit());
  }
  return Report("restored", path, client, flags.json);
}

}  // namespace embank::cli
