// The public calls that read a checkpoint without a cluster.
#include <embank/files.h>
#include <embank/interrupt.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "io/checkpoint/reader.h"

namespace embank {
namespace {

CheckpointInfo DescribeChain(const io::CheckpointReader& reader) {
  const io::Manifest& manifest = reader.manifest();
  CheckpointInfo info{manifest.version(), {}, manifest.extra.bytes, {}};
  for (const io::SavedTable& table : manifest.tables) {
    info.tables.push_back({table.spec, table.step, table.stored_rows(), table.written_rows(),
                           table.removed_rows(), table.bytes(), table.incremental});
  }
  for (const io::Link& link : reader.chain())
    info.chain.push_back({link.folder.path(), link.manifest->saved_at_ns, link.manifest->bytes()});
  return info;
}

absl::Status VerifyChain(const io::CheckpointReader& reader, const Progress& progress) {
  const io::Manifest& manifest = reader.manifest();
  int64_t total = manifest.extra.bytes;
  for (const io::SavedTable& table : manifest.tables) total += reader.BytesToRead(table);
  int64_t done = 0;
  const auto advance = [&](int64_t bytes) {
    done += bytes;
    if (progress) progress(done, total);
    return InterruptScope::Interrupted() ? absl::CancelledError("interrupted") : absl::OkStatus();
  };
  const auto ignore = [](const io::RowBlock& /*block*/) { return absl::OkStatus(); };
  EMBANK_RETURN_IF_ERROR(reader.ReadExtra().status());
  EMBANK_RETURN_IF_ERROR(advance(manifest.extra.bytes));
  for (const io::SavedTable& table : manifest.tables)
    EMBANK_RETURN_IF_ERROR(reader.ForEachBlock(table, {}, ignore, advance));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CheckpointInfo> InspectCheckpoint(const std::filesystem::path& directory,
                                                 const InspectOptions& options) {
  CheckpointInfo info;
  absl::Status status = CatchExhaustion("the process", [&]() -> absl::Status {
    EMBANK_ASSIGN_OR_RETURN(const io::CheckpointReader reader,
                            io::CheckpointReader::Peek(io::Folder(directory, options.file_system)));
    info = DescribeChain(reader);
    return options.verify ? VerifyChain(reader, options.progress) : absl::OkStatus();
  });
  if (!status.ok()) return status;
  return info;
}

absl::StatusOr<std::string> ReadExtra(const std::filesystem::path& directory,
                                      const std::shared_ptr<FileSystem>& file_system) {
  std::string extra;
  absl::Status status = CatchExhaustion("the process", [&]() -> absl::Status {
    EMBANK_ASSIGN_OR_RETURN(extra, io::ReadExtraOf(io::Folder(directory, file_system)));
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return extra;
}

}  // namespace embank
