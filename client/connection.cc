#include "client/connection.h"

#include <cstdlib>
#include <utility>

#include "client/batch_plan.h"
#include "client/fork_guard.h"
#include "client/lookup.h"
#include "client/write.h"
#include "common/atomic_max.h"
#include "common/status_macros.h"

namespace embank::internal {

namespace {

// gRPC reads each reply into fresh blocks from malloc, and glibc returns those to the kernel after
// every call, to be faulted in again by the next. It stops doing so once it has seen a large block
// freed. Unlike mallopt, that leaves alone any setting that the program has made itself.
void TeachMallocToKeepReplyBuffers() {
  void* volatile block = std::malloc(kPieceBytes);
  std::free(block);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(
    const std::vector<std::string>& addresses, ClientOptions options) {
  TeachMallocToKeepReplyBuffers();
  // A forked child leaks it, because destroying it would join threads and close the parent's
  // sockets.
  std::shared_ptr<Connection> connection(new Connection(options), [](Connection* unused) {
    if (CheckNotForked().ok()) delete unused;
  });
  EMBANK_RETURN_IF_ERROR(connection->Join(addresses));
  return connection;
}

absl::Status Connection::Join(const std::vector<std::string>& addresses) {
  EMBANK_ASSIGN_OR_RETURN(Cluster cluster, JoinCluster(addresses, options_.timeout));
  for (size_t i = 0; options_.transport == Transport::kAuto && i < cluster.endpoints.size(); ++i) {
    cluster.endpoints[i]->TrySharedMemory(cluster.layout.members[i].instance);
  }
  auto joined = std::make_shared<const Cluster>(std::move(cluster));
  std::lock_guard lock(mutex_);
  cluster_.swap(joined);
  return absl::OkStatus();
}

void Connection::Close() {
  if (!CheckNotForked().ok()) return;
  writes_.WaitUntilEmpty();
  lookups_.WaitUntilEmpty();
  std::shared_ptr<const Cluster> none;
  outputs_.Release();
  std::lock_guard lock(mutex_);
  cluster_.swap(none);
}

absl::StatusOr<std::shared_ptr<const Cluster>> Connection::cluster() const {
  EMBANK_RETURN_IF_ERROR(CheckNotForked());
  std::lock_guard lock(mutex_);
  if (!cluster_) return absl::FailedPreconditionError("the client has been closed");
  return cluster_;
}

absl::StatusOr<std::shared_ptr<const Cluster>> Connection::ClusterOf(
    const TableState& table) const {
  EMBANK_ASSIGN_OR_RETURN(auto current, cluster());
  EMBANK_RETURN_IF_ERROR(table.CheckIsIn(current->layout));
  return current;
}

Table Connection::Adopt(const Cluster& cluster, const TableReport& report) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<TableState> state = tables_[report.entry.id].lock();
  if (!state) {
    absl::erase_if(tables_, [](const auto& entry) { return entry.second.expired(); });
    tables_[report.entry.id] = state =
        std::make_shared<TableState>(report.entry, cluster.layout.generation);
  }
  RaiseTo(state->step, report.step);
  state->stored_rows = report.stored_rows;
  return TableAccess::Make(shared_from_this(), std::move(state));
}

Buffer Connection::AllocateOutput(size_t bytes) {
  constexpr size_t kSmallestShared = size_t{32} << 10;  // Less takes longer to place than to copy.
  const bool shared = bytes >= kSmallestShared && options_.transport == Transport::kAuto &&
                      options_.wire_dtype == DType::kFloat32 && CheckNotForked().ok();
  return shared ? outputs_.Allocate(bytes) : AllocateBuffer(bytes);
}

absl::Status Connection::Lookup(std::span<const LookupArguments> lookups) {
  EMBANK_ASSIGN_OR_RETURN(const auto current, cluster());
  for (const LookupArguments& lookup : lookups) {
    EMBANK_RETURN_IF_ERROR(lookup.target.table->CheckIsIn(current->layout));
  }
  return RunLookups(*current, lookups, options_, outputs_);
}

absl::Status Connection::WaitForTurn() {
  EMBANK_RETURN_IF_ERROR(CheckNotForked());
  return writes_.WaitForEarlier();
}

absl::Status Connection::Write(std::span<const WriteArguments> writes, Merge merge) {
  EMBANK_RETURN_IF_ERROR(WaitForTurn());
  return WriteNow(writes, merge);
}

absl::Status Connection::WriteNow(std::span<const WriteArguments> writes, Merge merge) {
  EMBANK_ASSIGN_OR_RETURN(const auto current, cluster());
  for (const WriteArguments& write : writes) {
    EMBANK_RETURN_IF_ERROR(write.target.table->CheckIsIn(current->layout));
  }
  return RunWrites(*current, writes, merge, options_, writers_);
}

Pending Connection::LookupAsync(absl::StatusOr<std::vector<LookupArguments>> lookups) {
  return Start(lookups_, [this, lookups = std::move(lookups)] {
    return lookups.ok() ? Lookup(*lookups) : lookups.status();
  });
}

Pending Connection::Prefetch(absl::StatusOr<std::vector<LookupArguments>> lookups) {
  return Start(writes_, [this, lookups = std::move(lookups)] {
    return lookups.ok() ? Lookup(*lookups) : lookups.status();
  });
}

Pending Connection::WriteAsync(absl::StatusOr<std::vector<WriteArguments>> writes, Merge merge) {
  return Start(writes_, [this, writes = std::move(writes), merge] {
    return writes.ok() ? WriteNow(*writes, merge) : writes.status();
  });
}

Pending Connection::Start(CallQueue& queue, std::function<absl::Status()> call) {
  auto state = std::make_unique<PendingState>();
  state->connection = shared_from_this();
  if (CheckNotForked().ok()) state->result = queue.Add(std::move(call));
  return Pending(std::move(state));
}

}  // namespace embank::internal
