// Adding and removing shards while tables are in use.
#include <algorithm>
#include <future>
#include <random>
#include <thread>

#include <embank/cluster_status.h>
#include <embank/group.h>
#include <nlohmann/json.hpp>

#include "tests/support/lossy_proxy.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

constexpr int64_t kRows = 3000;
constexpr int64_t kDim = 4;

TableSpec Growing(TableSpec spec) {
  spec.grow = true;
  return spec;
}

Ids RandomIds(std::mt19937& random, size_t count) {
  Ids ids(count);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
  return ids;
}

std::vector<int64_t> Partitions(const Client& client) {
  std::vector<int64_t> counts;
  for (const ShardStatus& shard :
       Must(GetClusterStatus(client.addresses(), absl::Seconds(30))).shards)
    counts.push_back(shard.partitions);
  return counts;
}

// Calls `step` again and again on each of some threads, for as long as it lives.
class Busy {
 public:
  Busy(int threads, const std::function<void(int)>& step) {
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([step, i](const std::stop_token& stop) {
        EXPECT_NO_THROW(do step(i); while (!stop.stop_requested() && !testing::Test::HasFailure()));
      });
    }
  }

 private:
  std::vector<std::jthread> threads_;
};

// A cluster of two, and three more shards.
class Reshard : public testing::Test {
 protected:
  Client Connect(const ClientOptions& options = {}) {
    return Must(Client::Connect({Address(0), Address(1)}, options));
  }
  std::string Address(size_t index) { return shards_[index].address(); }

  // The first two go too, so the coordinator does.
  void GoTwoThreeFiveTwo() {
    const Client client = Connect();
    EXPECT_EQ(Must(client.AddShards({Address(2)})), 10);
    EXPECT_THAT(Partitions(client), UnorderedElementsAre(11, 11, 10));
    EXPECT_EQ(Must(client.AddShards({Address(3), Address(4)})), 12);
    EXPECT_THAT(Partitions(client), UnorderedElementsAre(7, 7, 6, 6, 6));
    EXPECT_EQ(Must(client.RemoveShards({Address(0), Address(1), Address(2)})), 20);
    EXPECT_THAT(client.addresses(), UnorderedElementsAre(Address(3), Address(4)));
  }

  TestCluster shards_{5, {"--partitions=32", "--memory-limit=1GB"}};
};

TEST_F(Reshard, FourBusyTrainersSeeNoErrorAndEveryUpdateCountsOnce) {
  std::vector<Client> clients;
  std::vector<std::vector<Table>> tables;
  std::vector<std::mt19937> randoms;
  for (int i = 0; i < 4; ++i) {
    const Client& client = clients.emplace_back(Connect({.transport = kEveryTransport[i % 3]}));
    tables.push_back(
        {Must(client.CreateTable(Counter("dense", kRows, kDim), {.exist_ok = true})),
         Must(client.CreateTable(Growing(Counter("growing", kRows, kDim)), {.exist_ok = true}))});
    randoms.emplace_back(i);
  }
  std::vector<Floats> sums(4, Floats(kRows * kDim));
  {
    const Busy trainers(4, [&](int i) {
      const Ids ids = RandomIds(randoms[i], kRows);
      const Floats gradients(ids.size() * kDim, -1);
      const std::vector<UpdateItem> items = {{tables[i][0], ids, gradients},
                                             {tables[i][1], ids, gradients}};
      ASSERT_OK(clients[i].UpdateMany(items));
      for (const int64_t id : ids) {
        for (int64_t column = 0; column < kDim; ++column) ++sums[i][id * kDim + column];
      }
      const std::shared_ptr<float> out = clients[i].AllocateOutput(gradients.size());
      std::fill_n(out.get(), gradients.size(), 0);
      ASSERT_OK(tables[i][i / 2].Lookup(ids, {out.get(), gradients.size()}));
      for (size_t j = 0; j < ids.size(); ++j)
        ASSERT_GE(out.get()[j * kDim], sums[i][ids[j] * kDim]);
    });
    GoTwoThreeFiveTwo();
  }
  for (int i = 1; i < 4; ++i)
    std::transform(sums[0].begin(), sums[0].end(), sums[i].begin(), sums[0].begin(), std::plus());
  for (const Table& table : tables[0]) EXPECT_EQ(AllRows(table), sums[0]);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(Must(GetClusterStatus({Address(i)})).shards.back().memory_used, 0);
    shards_[i].Kill();
  }
  for (const Table& table : tables[0]) EXPECT_EQ(AllRows(table), sums[0]);
  EXPECT_OK(clients[0].CreateTable(Counter("later", 10, 1)));
}

TEST_F(Reshard, OneTrainerGetsTheBitsOfARunThatNeverResharded) {
  TestCluster still(1);
  std::vector<Table> tables;
  for (const Client& client :
       {Connect({.pool_on_shards = false}), still.Connect({.pool_on_shards = false})}) {
    tables.push_back(Must(client.CreateTable({.name = "a",
                                              .rows = kRows,
                                              .dim = kDim,
                                              .dtype = DType::kBFloat16,
                                              .optimizer = SparseAdam{}})));
    tables.push_back(
        Must(client.CreateTable({.name = "b", .rows = kRows, .dim = kDim, .grow = true})));
  }
  std::mt19937 random(1);
  {
    const Busy trainer(1, [&](int /*thread*/) {
      const Ids ids = RandomIds(random, random() % 3 * 300);
      const Ids offsets = {0, std::ssize(ids) / 3};
      std::vector<Floats> pooled(4, Floats(2 * kDim));
      for (int i = 0; i < 4; ++i) {
        ASSERT_OK(tables[i].LookupBags(ids, {offsets, BagMode::kMean}, absl::MakeSpan(pooled[i])));
        ASSERT_OK(tables[i].UpdateBags(ids, {offsets, BagMode::kSum}, pooled[i]));
        ASSERT_OK(tables[i].Update(ids, Rows(tables[i], ids)));
      }
      const Ids doomed = RandomIds(random, 100);
      ASSERT_EQ(Must(tables[1].Delete(doomed)), Must(tables[3].Delete(doomed)));
      ASSERT_EQ(Must(tables[1].Evict(12)), Must(tables[3].Evict(12)));
      ASSERT_OK(tables[1].Refresh());
      ASSERT_OK(tables[3].Refresh());
      ASSERT_EQ(tables[1].stored_rows(), tables[3].stored_rows());
    });
    GoTwoThreeFiveTwo();
  }
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(AllRows(tables[i]), AllRows(tables[i + 2]));
    EXPECT_EQ(Must(Connect().OpenTable(tables[i].name())).step(), tables[i + 2].step());
  }
}

TEST_F(Reshard, AGroupTakesEachStepOnce) {
  std::vector<Table> tables;
  std::vector<Group> groups;
  for (int rank = 0; rank < 3; ++rank) {
    const Client client = Connect();
    tables.push_back(Must(client.CreateTable(Counter("t", kRows, 1), {.exist_ok = true})));
    groups.push_back(Must(client.JoinGroup("g", {rank, 3, Reduce::kSum})));
  }
  int steps = 0;
  {
    const Busy ranks(1, [&](int /*thread*/) {
      const Ids ids = Range(kRows);
      const Floats gradients(kRows, -1);
      std::vector<Pending> parts;
      for (int rank = 0; rank < 3; ++rank)
        parts.push_back(groups[rank].UpdateManyAsync({{tables[rank], ids, gradients}}));
      for (Pending& part : parts) ASSERT_OK(part.Wait());
      ++steps;
    });
    GoTwoThreeFiveTwo();
  }
  EXPECT_EQ(AllRows(tables[0]), Floats(kRows, 3.0F * static_cast<float>(steps)));
  EXPECT_EQ(tables[2].step(), steps);
}

TEST_F(Reshard, ScansSavesAndNewTablesGoOnMeanwhile) {
  const Client client = Connect();
  const Table table = Must(client.CreateTable(Growing(Counter("t", kRows, 1))));
  const Ids all = Range(kRows);
  const Floats values(all.begin(), all.end());
  ASSERT_OK(table.Assign(all, values));
  const ScratchDirectory scratch;
  Scanner paused = table.Scan(50);
  Ids met = Must(paused.Next()).ids;
  {
    const Busy others(2, [&](int thread) {
      ASSERT_OK(thread == 0
                    ? client.Save(scratch.path(), {.tables = Words{"t"}})
                    : client.CreateTable(Counter("other", 100, 1), {.replace = true}).status());
    });
    GoTwoThreeFiveTwo();
  }
  for (Ids more; !(more = Must(paused.Next()).ids).empty();)
    met.insert(met.end(), more.begin(), more.end());
  std::sort(met.begin(), met.end());
  EXPECT_EQ(met, all);

  // The client was given two shards that are blank now, and must not go back to them.
  ASSERT_OK(table.Delete(all));
  ASSERT_OK(client.Restore(scratch.path()));
  EXPECT_EQ(AllRows(table), values);
  EXPECT_THAT(client.addresses(), UnorderedElementsAre(Address(3), Address(4)));
}

TEST_F(Reshard, AnIdleClientFindsRowsWhoseShardHasStoppedOrRestartedSince) {
  const Table table = Must(Connect().CreateTable(Counter("t", kRows, 1)));
  const Table other = Must(Connect().OpenTable("t"));
  ASSERT_OK(table.Update(Range(kRows), Floats(kRows, -1)));
  ASSERT_OK(Connect().RemoveShards({Address(0)}));
  shards_[0].Kill();
  EXPECT_EQ(AllRows(table), Floats(kRows, 1));
  shards_[0].Start();
  EXPECT_OK(other.Update(Range(kRows), Floats(kRows, -1)));
  EXPECT_EQ(AllRows(table), Floats(kRows, 2));
}

TEST_F(Reshard, ARemovedShardIsNotTakenForLostWhileTheMembersAreSilent) {
  const Table table = Must(Connect().CreateTable(Counter("t", kRows, 1)));
  ASSERT_OK(Connect().RemoveShards({Address(0)}));
  shards_[0].Kill();
  shards_[0].Start();
  shards_[1].Freeze();
  const std::jthread later([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    shards_[1].Thaw();
  });
  EXPECT_EQ(AllRows(table), Floats(kRows, 0));
}

TEST_F(Reshard, AnIdleClientFindsTheClusterByAnyAddressThatItWasGiven) {
  const Table first = Must(Connect().CreateTable(Counter("t", kRows, 1)));
  const Table idle = Must(Must(Client::Connect(shards_.addresses())).OpenTable("t"));
  ASSERT_OK(first.Update(Range(kRows), Floats(kRows, -1)));
  ASSERT_OK(Connect().AddShards({Address(2)}));
  ASSERT_OK(Connect().RemoveShards({Address(0), Address(1)}));
  for (const size_t removed : {0, 1}) {
    shards_[removed].Kill();
    shards_[removed].Start();
  }
  EXPECT_EQ(AllRows(idle), Floats(kRows, 1));
}

TEST_F(Reshard, OneThatIsInterruptedCanBeRunAgain) {
  const Client client = Connect({.timeout = absl::Seconds(30)});
  const Table table = Must(client.CreateTable({.name = "t", .rows = kRows, .dim = kDim}));
  const Floats before = AllRows(table);
  // A newcomer joins with its third reply, and gives several more for each of its 8 partitions. So
  // the sixth is lost in the middle of the work, which stalls there and at each later loss.
  LossyProxy proxy(shards_[3].port());
  proxy.Lose(6, LossyProxy::Loss::kSilence);
  const Words newcomers = {Address(2), proxy.address()};
  {
    const InterruptScope scope([&] { return proxy.lost_replies() > 0; });
    const absl::Status interrupted = client.AddShards(newcomers).status();
    EXPECT_ERROR(interrupted, kCancelled, "running it again does the rest");
    EXPECT_TRUE(MaybeApplied(interrupted));
  }
  proxy.Lose(0, LossyProxy::Loss::kSilence);
  proxy.ResetConnections();

  const int64_t rest = Must(client.AddShards(newcomers));
  EXPECT_GT(rest, 0);  // Of the 16 moves, each run made some.
  EXPECT_LT(rest, 16);
  EXPECT_THAT(Partitions(client), ElementsAre(8, 8, 8, 8));
  EXPECT_EQ(Must(client.AddShards({proxy.address()})), 0);
  EXPECT_EQ(AllRows(table), before);
}

TEST(ReshardInterrupt, TheCallbackMayMakeCallsOfItsOwn) {
  int asked = 0;
  const InterruptScope scope([&] { return ++asked == 1 && !InterruptScope::Interrupted(); });
  std::this_thread::sleep_for(InterruptScope::kInterval);
  EXPECT_TRUE(InterruptScope::Interrupted());
  EXPECT_EQ(asked, 1);
}

TEST(ReshardInterrupt, SuccessMeansThatTheClientKnowsTheNewMembers) {
  const TestCluster cluster(1, {"--partitions", "2"});
  const TestShard other;
  const Client client = cluster.Connect();
  bool has_moved = false;
  const InterruptScope at_the_last_moment([&] { return has_moved; });
  const absl::StatusOr<int64_t> moved = client.AddShards(
      {other.address()},
      {.progress = [&](int64_t done, int64_t total) { has_moved = done == total; }});
  EXPECT_TRUE(has_moved);
  EXPECT_TRUE(moved.ok() ? *moved == 1 && client.addresses().size() == 2
                         : MaybeApplied(moved.status()));
}

TEST_F(Reshard, RefusesWhatCannotBeDone) {
  const Client client = Connect({.timeout = absl::Seconds(2)});
  EXPECT_ERROR(client.RemoveShards({Address(0), Address(1)}), kFailedPrecondition, "at least one");
  EXPECT_ERROR(client.AddShards({}), kInvalidArgument, "no shard");
  EXPECT_ERROR(client.AddShards({Address(2), Address(2)}), kInvalidArgument, "same shard");
  ASSERT_OK(Client::Connect({Address(4)}));
  EXPECT_ERROR(client.AddShards({Address(4)}), kFailedPrecondition, Address(4), "another cluster");
  shards_[3].Kill();
  EXPECT_ERROR(client.AddShards({Address(2), Address(3)}), kUnavailable, Address(3));
  EXPECT_THAT(Partitions(client), ElementsAre(16, 16));
}

TEST_F(Reshard, TheCommandsReportWhatMovedAndCanBeRepeated) {
  ASSERT_OK(Connect().CreateTable(Counter("t", kRows, 1)));
  const std::string cluster = "--cluster=" + Address(0);
  const CommandResult added =
      RunEmbank({"shards", "add", Address(2), Address(3), cluster, "--json"});
  ASSERT_EQ(added.status, 0) << added.err;
  EXPECT_EQ(nlohmann::json::parse(added.out)["moved_partitions"], 16);
  for (const char* moved : {"moved 8 partitions", "moved 0 partitions"}) {
    const CommandResult removed = RunEmbank({"shards", "remove", Address(0), cluster});
    EXPECT_EQ(removed.status, 0) << removed.err;
    EXPECT_THAT(removed.out, HasSubstr(moved));
    EXPECT_THAT(removed.out, testing::Not(HasSubstr(Address(0))));
  }
  EXPECT_EQ(RunEmbank({"shards", "add", "nonsense", cluster}).status, 2);
  EXPECT_EQ(RunEmbank({"shards", cluster}).status, 2);
}

TEST(ReshardMemory, SharesGoByLimitsAndAreCheckedFirstAndTheOldOwnerShrinks) {
  TestCluster shards(1, {"--partitions=8", "--memory-limit=120MiB"});
  const Client client = shards.Connect();
  const Table table = Must(client.CreateTable(Counter("t", 100 << 10, 256)));  // 100 MiB.
  const int64_t resident = shards[0].ResidentBytes();
  const TestShard larger({"--memory-limit=360MiB"});
  const TestShard small({"--memory-limit=60MiB"});
  std::pair<int64_t, int64_t> last;
  EXPECT_EQ(Must(client.AddShards({larger.address()}, {.progress =
                                                           [&](int64_t done, int64_t total) {
                                                             last = {done, total};
                                                           }})),
            6);
  EXPECT_EQ(last, (std::pair<int64_t, int64_t>(6, 6)));
#ifndef __SANITIZE_ADDRESS__  // It keeps what is freed.
  EXPECT_LT(shards[0].ResidentBytes(), resident - (40 << 20));
#endif
  EXPECT_GT(resident, 100 << 20);

  ASSERT_OK(client.AddShards({small.address()}));
  const std::vector<int64_t> before = Partitions(client);
  EXPECT_ERROR(client.RemoveShards({shards[0].address(), larger.address()}), kResourceExhausted,
               small.address(), "nothing was moved");
  EXPECT_EQ(Partitions(client), before);
}

TEST(ReshardFailure, AReceiverThatDiesBeforeItOwnsAnythingCostsNothing) {
  TestCluster shards(1, {"--partitions=2"});
  const Client client = shards.Connect({.timeout = absl::Seconds(5)});
  const Table table = Must(client.CreateTable(Counter("t", 400'000, 256)));
  ASSERT_OK(table.Update(Range(100), Floats(100 * 256, -1)));
  TestShard receiver;
  auto adding = std::async([&] { return client.AddShards({receiver.address()}); });
  const auto receiver_holds = [&] {
    for (const ShardStatus& shard : Must(GetClusterStatus({receiver.address()})).shards) {
      if (shard.address == receiver.address()) return shard.memory_used > 0;
    }
    return false;
  };
  while (!receiver_holds())
    ASSERT_EQ(adding.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  receiver.Kill();
  receiver.Start();
  EXPECT_ERROR(adding.get(), kFailedPrecondition, receiver.address(), "nothing was lost");
  EXPECT_EQ(Rows(table, Range(100)), Floats(100 * 256, 1));
  EXPECT_THAT(Partitions(client), ElementsAre(2));
}

}  // namespace
}  // namespace embank::test
