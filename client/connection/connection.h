#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <embank/client.h>

#include "client/batch/arguments.h"
#include "client/batch/data_options.h"
#include "client/connection/call_queue.h"
#include "client/routing/router.h"
#include "client/write/group_state.h"
#include "client/write/writer_pool.h"
#include "common/rows/merged_rows.h"
#include "common/threads/mutex.h"

namespace embank::internal {

// What a Client, its copies and its tables share. Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Open(const std::vector<std::string>& addresses,
                                                          ClientOptions options,
                                                          wire::SharedNetwork network);

  // Finds or forms the cluster at `addresses`, and uses it from now on. Handles catch up with any
  // restores of their tables.
  absl::Status Join(const std::vector<std::string>& addresses);
  // After this client's own restore, which only the handles on these tables catch up with.
  void UseAfterRestore(Cluster cluster, std::span<const TableReport> restored, bool fenced_all);
  void Close();
  absl::StatusOr<std::shared_ptr<Router>> router() const;

  // The same, if the table is in it.
  absl::StatusOr<std::shared_ptr<Router>> RouterOf(TableState& table);
  // Those that it was opened with; or the members', once shards have been added or removed since.
  std::vector<std::string> given_addresses() const;
  const ClientOptions& options() const { return options_; }
  std::vector<TableEntry> OpenTables() const;  // Those that have handles.
  void WaitForBackgroundCalls();               // But not for saves.
  absl::Status WaitForSaves();
  WriterPool& writers() { return writers_; }
  // Every change to rows comes after this, so that it overtakes no background write or prefetch.
  absl::Status WaitForTurn();

  // A handle on the table, brought up to date with `report`.
  // If another client has restored the table, handles stay fenced until Join.
  Table Adopt(const Router& router, const TableReport& report);
  // The same, but it is ABORTED if they are fenced.
  absl::Status AdoptIfCurrent(const Router& router, const TableReport& report);

  Buffer AllocateOutput(size_t bytes);

  absl::Status Lookup(std::span<const LookupArguments> lookups);
  absl::Status Write(std::span<const WriteArguments> writes, Merge merge);
  absl::Status UpdateTogether(GroupState& group, std::span<const WriteArguments> writes);

  // If the arguments are an error, that is the result.
  Pending LookupAsync(absl::StatusOr<std::vector<LookupArguments>> lookups);
  Pending Prefetch(absl::StatusOr<std::vector<LookupArguments>> lookups);
  Pending WriteAsync(absl::StatusOr<std::vector<WriteArguments>> writes, Merge merge);
  Pending UpdateTogetherAsync(std::shared_ptr<GroupState> group,
                              absl::StatusOr<std::vector<WriteArguments>> writes);
  Pending StartSave(std::function<absl::Status()> save) { return Start(saves_, std::move(save)); }

 private:
  Connection(std::vector<std::string> addresses, ClientOptions options, wire::ValueType value_type,
             wire::SharedNetwork network)
      : given_addresses_(std::move(addresses)),
        options_(std::move(options)),
        data_options_{value_type, options_.pool_on_shards},
        network_(std::move(network)) {}

  void Use(Cluster cluster, std::span<const TableReport> tables);

  // Carries a handle over a restore, if its table has come through that. Otherwise fails.
  absl::Status CheckIsIn(Router& router, TableState& table);

  template <typename Arguments>
  absl::StatusOr<std::shared_ptr<Router>> RouterOfAll(std::span<const Arguments> all);
  bool HasResharded() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // RouterOfAll, if every shard would heed what the writes ask for.
  absl::StatusOr<std::shared_ptr<Router>> RouterOfWrites(std::span<const WriteArguments> writes);
  absl::Status UpdateTogetherNow(GroupState& group, std::span<const WriteArguments> writes);
  absl::Status WriteNow(std::span<const WriteArguments> writes, Merge merge);
  Pending Start(CallQueue& queue, std::function<absl::Status()> call);

  const std::vector<std::string> given_addresses_;
  const ClientOptions options_;
  const DataOptions data_options_;
  const wire::SharedNetwork network_;
  WriterPool writers_;
  wire::SharedOutputs outputs_;

  mutable Mutex mutex_;
  std::shared_ptr<Router> router_ ABSL_GUARDED_BY(mutex_);
  std::vector<Member> first_members_ ABSL_GUARDED_BY(mutex_);         // Of router_.
  bool resharded_ ABSL_GUARDED_BY(mutex_) = false;                    // Under an earlier router.
  std::weak_ptr<const Cluster> heeds_beta1_ ABSL_GUARDED_BY(mutex_);  // The last one asked.
  absl::flat_hash_map<uint64_t, std::weak_ptr<TableState>> tables_ ABSL_GUARDED_BY(mutex_);
  size_t tables_after_sweep_ ABSL_GUARDED_BY(mutex_) = 0;  // When the expired ones last went.

  CallQueue saves_{1, CallQueue::AfterATimeout::kGoOn};
  CallQueue lookups_{8};
  CallQueue writes_{1};  // One thread keeps them, and prefetches, in order.
};

// The way to a Client on any network.
struct ClientAccess {
  static Client Make(std::shared_ptr<Connection> connection) {
    return Client(std::move(connection));
  }
  static Connection& ConnectionOf(const Client& client) { return *client.connection_; }
};

// The way in to a Table's private parts, for the client's own code.
struct TableAccess {
  static Table Make(std::shared_ptr<Connection> connection, std::shared_ptr<TableState> state) {
    return {std::move(connection), std::move(state)};
  }
  static Connection* ConnectionOf(const Table& table) { return table.connection_.get(); }
  static const std::shared_ptr<TableState>& StateOf(const Table& table) { return table.state_; }
  static const std::optional<IdPlan>& PlanOf(const Table& table) { return table.plan_; }
  static int64_t StrideOf(const Table& table) { return table.stride_; }
};

}  // namespace embank::internal
