// Table::Copy: a snapshot's records go into a staged table, which then takes its name.
#include <optional>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/files/records.h"
#include "client/files/share_reader.h"
#include "client/files/staging.h"
#include "client/read/cluster_cut.h"
#include "common/base/buffer.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"
#include "common/rows/record_converter.h"

namespace embank {
namespace internal {
namespace {

// It keeps the seed, so rows that are not stored read as they did.
absl::StatusOr<TableSpec> SpecOfCopy(const TableSpec& source, const std::string& name,
                                     const CopyOptions& options) {
  TableSpec spec = source;
  spec.name = name;
  spec.rows = options.rows.value_or(source.rows);
  spec.dtype = options.dtype.value_or(source.dtype);
  spec.max_rows = options.max_rows.value_or(source.max_rows);
  spec.optimizer =
      options.optimizer.value_or(Declare(spec.dtype).trains() ? source.optimizer : Frozen{});
  if (spec.rows != kAnyKey && (source.rows == kAnyKey || spec.rows < source.rows)) {
    return AboutTable(source.name, absl::InvalidArgumentError(
                                       absl::StrCat("it has rows=", RowsToString(source.rows),
                                                    ", so a copy cannot have rows=", spec.rows)));
  }
  if (spec.max_rows != 0 && !spec.grow && spec.rows != kAnyKey) {
    return AboutTable(
        source.name,
        absl::InvalidArgumentError("it is dense, and max_rows needs a table that "
                                   "grows; give the copy rows=None in Python, or kAnyKey in C++"));
  }
  return ResolveSpec(spec);
}

// Gives the copy its step, and counts the rows that were sent to it.
absl::Status CopySnapshot(Router& from, const TableEntry& source, RecordWriter& writer,
                          TableReport& copy, const Progress& progress) {
  const TableSpec& spec = copy.entry.spec;
  EMBANK_ASSIGN_OR_RETURN(const auto cut, ClusterCut::Take(from, {&source, 1}, {}));
  const bool keeps = spec.optimizer.index() == source.spec.optimizer.index();
  copy.step = keeps ? cut->tables()[0].step : 0;
  copy.stored_rows = spec.grow ? cut->tables()[0].stored_rows : spec.rows;
  using Kept = RecordConverter::Kept;
  RecordConverter converter(source.spec, spec,
                            keeps ? Kept{.state = true, .ages = true, .step = copy.step}
                                  : Kept::Afresh(spec, cut->tables()[0].step));
  ProgressMeter meter(progress, cut->tables()[0].stored_rows * RecordBytes(source.spec));
  ShareReader reader(from, source, {.at = {cut->id()}}, meter);
  const io::RecordSource records = reader.Source();
  constexpr size_t kBlockBytes = size_t{8} << 20;
  const Buffer memory = AllocateBuffer(kBlockBytes);
  io::RowBlock block(source.spec);
  block.Place({memory.get(), kBlockBytes});
  do {
    block.first_id += static_cast<int64_t>(std::exchange(block.rows, 0));
    EMBANK_RETURN_IF_ERROR(records.fill(block));
    EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, block.ForEachRecord([&](auto ids, InRows old) {
      EMBANK_ASSIGN_OR_RETURN(const InRows converted, converter.Convert(ids, old));
      return writer.Write(ids, converted);
    })));
  } while (block.rows > 0);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

// The table is made before the cut and listed after it. Both wait for moves, which wait for cuts.
absl::StatusOr<Table> Table::Copy(const std::string& name, const CopyOptions& options) const {
  internal::Connection& target =
      options.to != nullptr ? internal::ClientAccess::ConnectionOf(*options.to) : *connection_;
  EMBANK_ASSIGN_OR_RETURN(TableSpec copied, internal::SpecOfCopy(spec(), name, options));
  EMBANK_ASSIGN_OR_RETURN(const auto from, connection_->RouterOf(*state_));
  EMBANK_ASSIGN_OR_RETURN(const auto to, target.router());
  EMBANK_RETURN_IF_ERROR(connection_->WaitForTurn());
  EMBANK_RETURN_IF_ERROR(Refresh());
  EMBANK_RETURN_IF_ERROR(AboutTable(this->name(), internal::RequireFeatures(*from, {kCuts})));
  EMBANK_RETURN_IF_ERROR(AboutTable(name, internal::RequireFeatures(*to, {kCopies})));
  TableEntry source = state_->entry;
  source.epoch = state_->epoch;
  TableReport copy{{RandomId(), std::move(copied), true}};
  EMBANK_RETURN_IF_ERROR(CatchExhaustion("the client", [&] {
    EMBANK_RETURN_IF_ERROR(internal::CreateEntry(*to, copy.entry, {.replace = options.replace}));
    internal::Staging staging(*to, copy.entry);
    internal::RecordWriter writer(*to, copy.entry, {}, target.writers());
    EMBANK_RETURN_IF_ERROR(internal::CopySnapshot(*from, source, writer, copy, options.progress));
    return staging.Commit(options.replace, copy.step);
  }));
  Table made = target.Adopt(*to, copy);
  if (made.spec().max_rows == 0) return made;
  EMBANK_RETURN_IF_ERROR(made.Refresh());
  if (const int64_t lost = copy.stored_rows - made.stored_rows();
      lost > 0 && copy.stored_rows <= made.spec().max_rows)
    (options.on_note ? options.on_note : PrintNote)(internal::LeavesOutRows(name, lost));
  return made;
}

}  // namespace embank
