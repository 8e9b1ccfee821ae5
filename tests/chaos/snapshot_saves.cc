#include "tests/chaos/snapshot_saves.h"

#include <stdexcept>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

namespace embank::test {

void SnapshotSaves::Start(ReferenceTable& model) {
  const Ids rows = Range(shared_.rows());
  Started save{absl::StrCat(std::string(folder_.path()), "/", ++count_), model.weights(),
               std::ssize(model.Written()), model.step(), shared_.Acknowledged(rows)};
  save.pending = client_.SaveAsync(save.path, {.tables = Words{modelled_, shared_.spec().name},
                                               .keep_last = kMostAtOnce,
                                               .incremental = true});
  save.most = shared_.Sent(rows);
  started_.push_back(std::move(save));
}

std::vector<std::string> SnapshotSaves::CheckIfEnded() {
  std::vector<std::string> outcomes;
  if (is_idle() || !started_.back().pending.WaitFor(absl::ZeroDuration())) return outcomes;
  for (Started& save : std::exchange(started_, {})) outcomes.push_back(Check(save));
  return outcomes;
}

std::string SnapshotSaves::Check(Started& save) const {
  const absl::Status status = save.pending.Wait();
  const auto says = [&](const char* words) { return absl::StrContains(status.message(), words); };
  // A restart loses a shard's snapshot, which shows there or on the shard that takes over its rows.
  if (absl::IsDeadlineExceeded(status) && says("save's snapshot")) return "saves lost";
  if (can_fail_over_ && (says("save again") || says("lost its rows"))) return "saves lost";
  if (!status.ok()) throw std::runtime_error(status.ToString());

  Must(restorer_.Restore(save.path));
  const Table table = Must(restorer_.OpenTable(modelled_));
  if (AllRows(table) != save.weights || table.stored_rows() != save.stored_rows ||
      table.step() != save.step)
    throw std::runtime_error("wrong rows in table modelled: a background save is not of its step");
  const Ids rows = Range(shared_.rows());
  shared_.Check(rows, Rows(Must(restorer_.OpenTable(shared_.spec().name)), shared_.IdsOf(rows)),
                save.least, save.most);
  return Must(InspectCheckpoint(save.path)).chain.size() > 1 ? "incremental saves"
                                                             : "whole background saves";
}

}  // namespace embank::test
