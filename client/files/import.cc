#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/routing/maybe_applied.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/threads/mutex.h"
#include "io/vectors/open_matrix.h"

namespace embank {
namespace internal {
namespace {

constexpr int64_t kBatchBytes = int64_t{4} << 20;

// Keeps renewing the lease on a staged table while it lives, however slowly the file is read.
class LeaseRenewer {
 public:
  LeaseRenewer(const Router& router, const TableEntry& table)
      : thread_([this, &router, table] { RenewUntilStopped(router, table); }) {}

  ~LeaseRenewer() {
    MutexLock lock(mutex_);
    stopping_ = true;
    lock.Unlock();
    stop_.NotifyOne();
    thread_.join();
  }

 private:
  void RenewUntilStopped(const Router& router, const TableEntry& table) {
    const InterruptScope scope([this] {
      MutexLock lock(mutex_);
      return stopping_;
    });
    while (SleepUntil(After(absl::Seconds(3)))) {
      CatchExhaustion("", [&] {
        Router brief(router, absl::Seconds(5));
        return CommitTables(brief, {table}, Commit::kNotYet).status;
      }).IgnoreError();
    }
  }

  // False if the thread is to stop.
  bool SleepUntil(Deadline deadline) {
    MutexLock lock(mutex_);
    while (!stopping_ && stop_.WaitUntil(mutex_, deadline)) {
    }
    return !stopping_;
  }

  Mutex mutex_;
  CondVar stop_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

absl::StatusOr<TableSpec> SpecFor(const std::string& name, const io::MatrixShape& shape,
                                  const ImportOptions& options) {
  const auto refuse = [&](const std::string& problem) {
    return AboutTable(name, absl::InvalidArgumentError(problem));
  };
  TableSpec spec{name,        kAnyKey,           shape.dim, options.dtype,
                 Constant{0}, options.optimizer, {},        options.grow};
  if (shape.has_ids) {
    if (options.reserved_rows != 0)
      return refuse("the file's rows have IDs of their own, so none can be reserved");
  } else if (options.reserved_rows < 0 ||
             __builtin_add_overflow(shape.rows, options.reserved_rows, &spec.rows)) {
    return refuse(absl::StrCat("it cannot have ", options.reserved_rows, " reserved rows"));
  }
  return ResolveSpec(spec);
}

absl::Status Upload(io::MatrixReader& reader, const Table& table, const ImportOptions& options) {
  const io::MatrixShape& shape = reader.shape();
  const int64_t batch = kBatchBytes / (shape.dim * int64_t{sizeof(float)} + 64);
  ProgressMeter meter(options.progress, shape.rows);
  io::Vectors vectors;
  for (int64_t first = 0, count = 0; first < shape.rows; first += count) {
    EMBANK_RETURN_IF_ERROR(reader.Read(std::min(batch, shape.rows - first), vectors));
    count = std::ssize(vectors.values) / shape.dim;
    if (!shape.has_ids) {
      vectors.ids.resize(count);
      std::iota(vectors.ids.begin(), vectors.ids.end(), options.reserved_rows + first);
    }
    // The table is dropped after a failure, so nothing of the write stays.
    const absl::Status assigned = table.Assign(vectors.ids, vectors.values);
    if (!assigned.ok()) return {assigned.code(), CauseOf(assigned)};
    for (size_t i = 0; options.on_word && i < vectors.words.size(); ++i)
      EMBANK_RETURN_IF_ERROR(options.on_word(vectors.words[i]));
    EMBANK_RETURN_IF_ERROR(meter.Advance(count));
  }
  return absl::OkStatus();
}

// Drops a staged table unless it has been committed.
class Staging {
 public:
  Staging(Router& router, TableEntry entry)
      : router_(router), entry_(std::move(entry)), renewer_(router, entry_) {}

  ~Staging() {
    if (committed_) return;
    const InterruptScope even_if_interrupted([] { return false; });
    // If this fails, the table goes when its lease runs out.
    Router brief(router_, std::min(router_.timeout(), absl::Seconds(2)));
    CatchExhaustion("", [&] { return DropEntry(brief, entry_); }).IgnoreError();
  }

  absl::Status Commit(bool replace) {
    const Outcome outcome =
        CommitTables(router_, {entry_}, replace ? Commit::kReplacing : Commit::kUnderFreeNames);
    committed_ = !outcome.done || outcome.status.ok();
    const absl::Status status = AboutTable(entry_.spec.name, outcome.status);
    return outcome.done ? status : MarkMaybeApplied(status, "the table may have been imported");
  }

 private:
  Router& router_;
  const TableEntry entry_;
  bool committed_ = false;
  LeaseRenewer renewer_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Imported> Client::ImportTable(const std::string& name,
                                             const std::filesystem::path& path,
                                             const ImportOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  std::optional<Imported> imported;
  EMBANK_RETURN_IF_ERROR(CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(const auto reader,
                            io::OpenMatrix(options.file_system, path, options.tensor));
    EMBANK_ASSIGN_OR_RETURN(TableSpec spec, internal::SpecFor(name, reader->shape(), options));
    const TableEntry entry{RandomId(), std::move(spec), true};
    EMBANK_RETURN_IF_ERROR(internal::CreateEntry(*router, entry, {.replace = options.replace}));
    internal::Staging staging(*router, entry);
    const int64_t stored_rows = entry.spec.grow ? reader->shape().rows : entry.spec.rows;
    const Table table = connection_->Adopt(*router, {.entry = entry, .stored_rows = stored_rows});
    EMBANK_RETURN_IF_ERROR(internal::Upload(*reader, table, options));
    EMBANK_ASSIGN_OR_RETURN(std::vector<std::string> warnings, reader->Finish());
    imported.emplace(Imported{table, reader->shape().has_words, std::move(warnings)});
    return staging.Commit(options.replace);
  }));
  return *std::move(imported);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace embank
