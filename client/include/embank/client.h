// The embank client. This is the only header that a trainer needs; embank/pipeline.h adds
// overlap, and embank/group.h synchronous training.
//
//   absl::StatusOr<embank::Client> client = embank::Client::Connect({"ps0:7070", "ps1:7070"});
//   absl::StatusOr<embank::Table> words =
//       client->CreateTable({.name = "words", .rows = 20'000'000, .dim = 64});
//   absl::Status status = words->Lookup(ids, absl::MakeSpan(rows));
//   status = words->Update(ids, gradients);
//
// Any call that needs a shard can fail with one of these, naming the shard:
//   UNAVAILABLE        it could not be reached until the timeout
//   DEADLINE_EXCEEDED  it did not answer by the timeout
//   DATA_LOSS          it restarted and lost its rows
//   ABORTED            a checkpoint is being restored, or has been since the client connected
//   UNAUTHENTICATED    it refused the token, or its certificate is wrong
//   PERMISSION_DENIED  the token or the shard is read-only
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>
#include <embank/credentials.h>
#include <embank/files.h>
#include <embank/id_plan.h>
#include <embank/interrupt.h>
#include <embank/limits.h>
#include <embank/pending.h>
#include <embank/table.h>
#include <embank/table_spec.h>

namespace embank {

namespace internal {
struct ClientAccess;
}  // namespace internal

// How calls travel. The bits are the same on all.
enum class Transport {
  // Shared memory to shards on this host, and TCP to the others. gRPC to one that is older, or
  // behind an HTTP/2 proxy.
  kAuto,
  kGrpc,
  kTcp,  // The same messages in plain frames, on the same port. It is faster than gRPC.
};

struct ClientOptions {
  // How long a call may go without progress. Within it, lost connections and replies are retried.
  absl::Duration timeout = absl::Seconds(30);
  // Lets the shards pool bags, and a group's ranks send a gradient for each bag, when that moves
  // fewer bytes. The order of a sum, and so its last bits, then depend on the number of shards.
  bool pool_on_shards = true;
  Transport transport = Transport::kAuto;
  // kBFloat16 halves the bytes of lookups and updates. Rows, and gradients once they are summed,
  // are then rounded to the nearest bfloat16 on the way, on every transport. Assign stays exact.
  DType wire_dtype = DType::kFloat32;
  Credentials credentials = {};
};

// What CreateTable does if the name is taken. By default it fails with ALREADY_EXISTS.
struct CreateOptions {
  bool exist_ok = false;  // Opens that table, if it has the same spec.
  bool replace = false;   // Drops that table, once the new one is whole.
};

// One table's part in LookupMany: the arguments of Table::Lookup, or with `bags` of LookupBags.
struct LookupItem {
  Table table;
  absl::Span<const int64_t> ids = {};
  absl::Span<float> out = {};
  std::optional<Bags> bags = {};
};

// One table's part in UpdateMany: the arguments of Table::Update, or with `bags` of UpdateBags.
struct UpdateItem {
  Table table;
  absl::Span<const int64_t> ids = {};
  absl::Span<const float> gradients = {};
  std::optional<Bags> bags = {};
  std::optional<double> lr = {};
  std::optional<double> beta1 = {};
};

struct Imported {
  Table table;
  bool has_words = false;
  std::vector<std::string> warnings = {};  // About repeated words, for example.
};

enum class Reduce { kMean, kSum };

struct GroupOptions {
  int64_t rank = 0;
  int64_t world_size = 1;
  Reduce reduce = Reduce::kMean;  // Over all the ranks, also those that lack an ID.
};

class Group;  // In embank/group.h.

struct ReshardOptions {
  Progress progress = {};  // In partitions.
};

// A connection to a cluster. Cheap to copy and safe across threads. It lasts until Close(), or as
// long as any copy, Table or Pending that came from it.
//
// In a child forked after the first Connect, every call fails at once with FAILED_PRECONDITION.
class Client {
 public:
  // Addresses are HOST:PORT. If the shards are blank, waits for all of them and forms a cluster.
  // Once one has formed, any live member is enough.
  static absl::StatusOr<Client> Connect(const std::vector<std::string>& addresses,
                                        ClientOptions options = {});

  // Connects to the comma-separated addresses in EMBANK_CLUSTER, which `embank local` sets.
  static absl::StatusOr<Client> ConnectFromEnvironment(ClientOptions options = {});

  // The addresses of all the cluster's shards, as of this client's latest call. Empty after
  // Close().
  std::vector<std::string> addresses() const;

  // How rows would travel to each of them right now: "shm", for shared memory, "tcp" or "grpc".
  std::vector<std::string> transports() const;

  // Creates the table on every shard or on none. RESOURCE_EXHAUSTED if a shard has no room for it.
  absl::StatusOr<Table> CreateTable(const TableSpec& spec, CreateOptions options = {}) const;

  // NOT_FOUND if there is no such table.
  absl::StatusOr<Table> OpenTable(const std::string& name) const;

  // In order of name.
  absl::StatusOr<std::vector<Table>> ListTables() const;

  // Frees the table's memory. Calls that name its rows then fail with NOT_FOUND, even if a new
  // table takes its name.
  absl::Status DropTable(const std::string& name) const;

  // Uninitialized memory for one lookup's output, which shards on this host write to directly. That
  // saves a copy, for a call whose lookups fill all of it. It may be used again and again, and like
  // any other memory. Throws std::bad_alloc, like a container.
  std::shared_ptr<float> AllocateOutput(size_t floats) const;

  // Several lookups in one round trip.
  absl::Status LookupMany(absl::Span<const LookupItem> items) const;
  Pending LookupManyAsync(absl::Span<const LookupItem> items) const;

  // A background lookup that takes its turn among this client's background writes: it sees all
  // that were started before it, and none that are started after.
  Pending PrefetchMany(absl::Span<const LookupItem> items) const;

  // Several updates in one round trip. Bad input in one leaves all the tables unchanged. Items that
  // share a table make one step, with their gradients summed, and must agree on the rate.
  absl::Status UpdateMany(absl::Span<const UpdateItem> items) const;
  Pending UpdateManyAsync(absl::Span<const UpdateItem> items) const;

  // Waits for the background writes and prefetches. Each one's result is in its Pending.
  absl::Status Flush() const { return PrefetchMany({}).Wait(); }

  // The same, but an InterruptScope can end the wait.
  absl::Status WaitForWrites() const;

  // A rank's place in a synchronous group. It asks nothing of the shards, and waits for no rank.
  absl::StatusOr<Group> JoinGroup(const std::string& name, GroupOptions options) const;

  // These move the fewest partitions that share the rows out by the shards' memory limits, while
  // training goes on, and return how many moved. They first check that the rows will fit, and are
  // RESOURCE_EXHAUSTED if not. One that is cut short loses nothing, and can be made again.
  //
  // Shards to add are blank, or members already. A removed shard is blank again, and can be
  // stopped. An address to remove that is no member's is passed over.
  absl::StatusOr<int64_t> AddShards(const std::vector<std::string>& addresses,
                                    const ReshardOptions& options = {}) const;
  absl::StatusOr<int64_t> RemoveShards(const std::vector<std::string>& addresses,
                                       const ReshardOptions& options = {}) const;

  // Writes the tables, with their optimizer state, to a checkpoint in `directory`, after this
  // client's background calls have ended. Whatever happens, a checkpoint that was there stays whole
  // until the new one is.
  absl::Status Save(const std::filesystem::path& directory, const SaveOptions& options = {}) const;

  // Saves the tables as they are now, while training goes on. It returns once this client's
  // background calls have ended and the shards have marked that moment. The options are copied.
  // Saves run one after another, apart from other background calls, and tell their progress on
  // another thread.
  Pending SaveAsync(const std::filesystem::path& directory, const SaveOptions& options = {}) const;

  // Replaces the checkpoint's tables, heals a cluster that has lost shards, and returns the
  // `extra`. It first checks all of the checkpoint, which is DATA_LOSS if it is damaged, and that
  // it fits. This client's handles go on working; other clients of those tables must Reconnect.
  // docs/checkpoints.md has the rules.
  absl::StatusOr<std::string> Restore(const std::filesystem::path& directory,
                                      const RestoreOptions& options = {}) const;

  // Creates a table from a file of vectors, whose format is told from its content. A file that
  // cannot be right is INVALID_ARGUMENT, and leaves no table.
  absl::StatusOr<Imported> ImportTable(const std::string& name, const std::filesystem::path& path,
                                       const ImportOptions& options = {}) const;
  // The same from rows that are in no file. The options that describe a file do not count.
  absl::StatusOr<Imported> ImportTable(const std::string& name, const ImportSource& source,
                                       const ImportOptions& options = {}) const;

  // Connects to all the cluster's shards again, as it must after another client's restore. If every
  // one has restarted, forms a new cluster.
  absl::Status Reconnect() const;

  // Waits for background calls and closes the connections. Later calls, on tables too, fail with
  // FAILED_PRECONDITION.
  void Close() const;

 private:
  friend struct internal::ClientAccess;
  explicit Client(std::shared_ptr<internal::Connection> connection);

  std::shared_ptr<internal::Connection> connection_;
};

}  // namespace embank
