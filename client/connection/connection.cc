#include "client/connection/connection.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "client/admin/catalog_calls.h"
#include "client/admin/table_totals.h"
#include "client/batch/limits.h"
#include "client/read/lookup.h"
#include "client/routing/fork_guard.h"
#include "client/routing/join.h"
#include "client/write/write.h"
#include "common/base/status_macros.h"
#include "common/model/features.h"
#include "common/threads/atomic_max.h"

namespace embank::internal {

namespace {

// gRPC reads each reply into fresh blocks from malloc, and glibc returns those to the kernel after
// every call, to be faulted in again by the next. It stops doing so once it has seen a large block
// freed. Unlike mallopt, that leaves alone any setting that the program has made itself.
void TeachMallocToKeepReplyBuffers() {
  void* volatile block = std::malloc(kPieceBytes);
  std::free(block);
}

// The tables of those shards that have answered from the layout's generation.
std::vector<TableReport> TablesIn(const Layout& layout, Reports answers) {
  std::vector<ShardReport> members;
  for (absl::StatusOr<ShardReport>& report : answers) {
    if (!report.ok() || !report->layout || report->layout->generation != layout.generation)
      continue;
    members.push_back(*std::move(report));
    if (members.back().instance == layout.members[layout.coordinator].instance)
      std::swap(members.front(), members.back());
  }
  return members.empty() ? std::vector<TableReport>() : TableTotals(members[0], members);
}

// A restore may have turned the step back.
void CatchUp(TableState& state, uint64_t generation, const TableReport& report) {
  state.step = report.step;
  state.epoch = report.entry.epoch;
  state.generation = generation;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(
    const std::vector<std::string>& addresses, ClientOptions options, wire::SharedNetwork network) {
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromOption(options.wire_dtype));
  TeachMallocToKeepReplyBuffers();
  // A forked child leaks it, because destroying it would join threads and close the parent's
  // sockets.
  std::shared_ptr<Connection> connection(
      new Connection(addresses, std::move(options), value_type, std::move(network)),
      [](Connection* unused) {
        if (CheckNotForked().ok()) delete unused;
      });
  EMBANK_RETURN_IF_ERROR(connection->Join(addresses));
  return connection;
}

absl::Status Connection::Join(const std::vector<std::string>& addresses) {
  Reports answers;
  EMBANK_ASSIGN_OR_RETURN(Cluster cluster,
                          JoinCluster(addresses, network_, options_.timeout, &answers));
  writers_.set_clock_lead(cluster.clock_lead);
  const std::vector<TableReport> tables = TablesIn(cluster.layout, std::move(answers));
  Use(std::move(cluster), tables);
  return absl::OkStatus();
}

void Connection::UseAfterRestore(Cluster cluster, std::span<const TableReport> restored,
                                 bool fenced_all) {
  const uint64_t replaced = fenced_all ? cluster.layout.ancestors.back() : 0;
  const uint64_t generation = cluster.layout.generation;
  Use(std::move(cluster), restored);
  MutexLock lock(mutex_);
  for (const TableReport& table : restored) {
    if (const auto state = tables_[table.entry.id].lock()) state->stored_rows = table.stored_rows;
  }
  // So that the others do not catch up at their next call, which would lift their own fences.
  for (const auto& [id, weak] : tables_) {
    const std::shared_ptr<TableState> state = weak.lock();
    if (state && state->generation == replaced) state->generation = generation;
  }
}

void Connection::Use(Cluster cluster, std::span<const TableReport> tables) {
  std::vector<Member> members = cluster.layout.members;
  auto joined = std::make_shared<Router>(std::move(cluster));
  MutexLock lock(mutex_);
  for (const TableReport& table : tables) {
    const auto found = tables_.find(table.entry.id);
    const std::shared_ptr<TableState> state =
        found != tables_.end() ? found->second.lock() : nullptr;
    if (state && (state->epoch != table.entry.epoch || state->generation != joined->generation()))
      CatchUp(*state, joined->generation(), table);
  }
  resharded_ = HasResharded();
  first_members_ = std::move(members);
  router_.swap(joined);
}

bool Connection::HasResharded() const {
  return router_ && (resharded_ || router_->cluster()->layout.members != first_members_);
}

std::vector<std::string> Connection::given_addresses() const {
  MutexLock lock(mutex_);
  return HasResharded() ? router_->cluster()->addresses() : given_addresses_;
}

void Connection::WaitForBackgroundCalls() {
  writes_.WaitUntilEmpty();
  lookups_.WaitUntilEmpty();
}

absl::Status Connection::WaitForSaves() {
  EMBANK_RETURN_IF_ERROR(CheckNotForked());
  return saves_.WaitForEarlier();
}

void Connection::Close() {
  if (!CheckNotForked().ok()) return;
  saves_.WaitUntilEmpty();
  WaitForBackgroundCalls();
  std::shared_ptr<Router> none;
  outputs_.Release();
  MutexLock lock(mutex_);
  router_.swap(none);
}

absl::StatusOr<std::shared_ptr<Router>> Connection::router() const {
  EMBANK_RETURN_IF_ERROR(CheckNotForked());
  MutexLock lock(mutex_);
  if (!router_) return absl::FailedPreconditionError("the client has been closed");
  return router_;
}

template <typename Arguments>
absl::StatusOr<std::shared_ptr<Router>> Connection::RouterOfAll(std::span<const Arguments> all) {
  EMBANK_ASSIGN_OR_RETURN(auto current, router());
  for (const Arguments& arguments : all)
    EMBANK_RETURN_IF_ERROR(CheckIsIn(*current, *arguments.target.table));
  return current;
}

absl::StatusOr<std::shared_ptr<Router>> Connection::RouterOfWrites(
    std::span<const WriteArguments> writes) {
  EMBANK_ASSIGN_OR_RETURN(auto current, RouterOfAll(writes));
  if (std::ranges::none_of(writes, [](const auto& write) { return write.beta1.has_value(); }))
    return current;
  const std::shared_ptr<const Cluster> cluster = current->cluster();
  if (MutexLock lock(mutex_); heeds_beta1_.lock() == cluster) return current;
  EMBANK_RETURN_IF_ERROR(RequireFeatures(*current, {kUpdateBeta1}));
  MutexLock lock(mutex_);
  heeds_beta1_ = cluster;
  return current;
}

absl::StatusOr<std::shared_ptr<Router>> Connection::RouterOf(TableState& table) {
  EMBANK_ASSIGN_OR_RETURN(auto current, router());
  EMBANK_RETURN_IF_ERROR(CheckIsIn(*current, table));
  return current;
}

absl::Status Connection::CheckIsIn(Router& router, TableState& table) {
  if (table.generation == router.generation()) return absl::OkStatus();
  const std::string& name = table.entry.spec.name;
  if (router.cluster()->layout.ancestors.empty()) {  // No restore has led to it.
    return AboutTable(name, absl::DataLossError("its shards restarted and lost its rows"));
  }
  EMBANK_ASSIGN_OR_RETURN(const TableReport report, FindTable(router, name));
  if (report.entry.id != table.entry.id) {
    return AboutTable(
        name, absl::NotFoundError("a restore has replaced it with another, so open it again"));
  }
  Adopt(router, report);
  return absl::OkStatus();
}

std::vector<TableEntry> Connection::OpenTables() const {
  std::vector<TableEntry> entries;
  MutexLock lock(mutex_);
  for (const auto& [id, weak] : tables_) {
    if (const auto state = weak.lock()) entries.push_back(state->entry);
  }
  return entries;
}

Table Connection::Adopt(const Router& router, const TableReport& report) {
  MutexLock lock(mutex_);
  std::shared_ptr<TableState> state = tables_[report.entry.id].lock();
  if (!state) {
    if (tables_.size() > 2 * tables_after_sweep_) {
      absl::erase_if(tables_, [](const auto& entry) { return entry.second.expired(); });
      tables_after_sweep_ = tables_.size();
    }
    tables_[report.entry.id] = state =
        std::make_shared<TableState>(report.entry, router.generation());
  }
  if (state->generation != router.generation() && router_ &&
      router_->generation() == router.generation())
    CatchUp(*state, router.generation(), report);
  if (state->epoch == report.entry.epoch) {
    RaiseTo(state->step, report.step);
    state->stored_rows = report.stored_rows;
  }
  return TableAccess::Make(shared_from_this(), std::move(state));
}

absl::Status Connection::AdoptIfCurrent(const Router& router, const TableReport& report) {
  if (TableAccess::StateOf(Adopt(router, report))->epoch == report.entry.epoch)
    return absl::OkStatus();
  return AboutTable(report.entry.spec.name,
                    absl::AbortedError("it has been restored from a checkpoint since this client "
                                       "opened it; call reconnect()"));
}

Buffer Connection::AllocateOutput(size_t bytes) {
  constexpr size_t kSmallestShared = size_t{32} << 10;  // Less takes longer to place than to copy.
  const bool shared = bytes >= kSmallestShared && options_.transport == Transport::kAuto &&
                      data_options_.value_type == wire::ValueType::kFloat32 &&
                      CheckNotForked().ok();
  return shared ? outputs_.Allocate(bytes) : AllocateBuffer(bytes);
}

absl::Status Connection::Lookup(std::span<const LookupArguments> lookups) {
  EMBANK_ASSIGN_OR_RETURN(const auto current, RouterOfAll(lookups));
  return RunLookups(*current, lookups, data_options_, outputs_);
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
  EMBANK_ASSIGN_OR_RETURN(const auto current, RouterOfWrites(writes));
  return RunWrites(*current, writes, merge, data_options_, writers_);
}

absl::Status Connection::UpdateTogether(GroupState& group, std::span<const WriteArguments> writes) {
  EMBANK_RETURN_IF_ERROR(WaitForTurn());
  return UpdateTogetherNow(group, writes);
}

absl::Status Connection::UpdateTogetherNow(GroupState& group,
                                           std::span<const WriteArguments> writes) {
  EMBANK_ASSIGN_OR_RETURN(const auto current, RouterOfWrites(writes));
  return group.Update(*current, writes, data_options_, writers_.Now());
}

Pending Connection::UpdateTogetherAsync(std::shared_ptr<GroupState> group,
                                        absl::StatusOr<std::vector<WriteArguments>> writes) {
  return Start(writes_, [this, group = std::move(group), writes = std::move(writes)] {
    return writes.ok() ? UpdateTogetherNow(*group, *writes) : writes.status();
  });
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
