#include "client/copies/mirror_pass.h"

#include "client/files/records.h"
#include "client/write/removal.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/record_converter.h"

namespace embank::internal {

MirrorPass::MirrorPass(Router& from, const TableEntry& source, Router& to, const TableEntry& target,
                       WriterPool& writers)
    : from_(from),
      source_(source, from.generation()),
      to_(to),
      target_(target, to.generation()),
      writers_(writers) {
  target_.mirror = target.mirror;
}

absl::Status MirrorPass::ScanAll(
    const ScanOptions& options,
    absl::FunctionRef<absl::Status(std::span<const int64_t>, InRows)> send) {
  absl::Status sent;
  for (ScanPlace place; !place.ended && sent.ok();) {
    EMBANK_RETURN_IF_ERROR(AboutTable(
        source_.entry.spec.name, ScanSome(from_, source_, options, place,
                                          [&](auto ids, auto rows) { sent = send(ids, rows); })));
  }
  return sent;
}

absl::StatusOr<int64_t> MirrorPass::SendRemovals(ReadAt at) {
  int64_t removed = 0;
  if (!target_.entry.spec.grow) return removed;
  EMBANK_RETURN_IF_ERROR(ScanAll({Scanned::kRemovedIds, 1 << 16, at}, [&](auto ids, InRows) {
    EMBANK_ASSIGN_OR_RETURN(const int64_t count, DeleteRows(to_, target_, ids, writers_));
    removed += count;
    return absl::OkStatus();
  }));
  return removed;
}

absl::StatusOr<int64_t> MirrorPass::SendRows(ReadAt at, int64_t pass, ProgressMeter& meter) {
  const TableSpec& spec = target_.entry.spec;
  RecordWriter writer(to_, target_.entry, {}, writers_);
  RecordConverter dating(spec, spec, {.step = pass});
  int64_t written = 0;
  const auto send = [&](std::span<const int64_t> ids, InRows rows) {
    if (spec.grow) {
      EMBANK_ASSIGN_OR_RETURN(rows, dating.Convert(ids, rows));
    }
    EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, writer.Write(ids, rows)));
    written += std::ssize(ids);
    return meter.Advance(std::ssize(ids));
  };
  const size_t most = RecordsAtATime(from_, target_, true) / 4 + 1;
  EMBANK_RETURN_IF_ERROR(ScanAll({Scanned::kWeights, most, at, spec.dtype}, send));
  return written;
}

absl::StatusOr<int64_t> MirrorPass::RemoveOthers(int64_t pass, int64_t stored_rows) {
  if (!target_.entry.spec.grow) return 0;
  target_.step = pass;
  target_.stored_rows = stored_rows;
  return EvictRows(to_, target_, 1, writers_);
}

}  // namespace embank::internal
