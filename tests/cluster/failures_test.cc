// Shards that die, freeze and come back blank.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include <absl/time/clock.h>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;

constexpr absl::Duration kTimeout = absl::Seconds(1);

// Runs a call that is bound to time out, and checks that it does so neither early nor very late.
template <typename Call>
auto ByTheDeadline(Call call) {
  const absl::Time start = absl::Now();
  auto result = call();
  EXPECT_GT(absl::Now() - start, kTimeout * 0.9);
  EXPECT_LT(absl::Now() - start, kTimeout + absl::Seconds(2));
  return result;
}

// Whether the victim is the coordinator, and how the client reaches it.
using Setting = std::tuple<bool, Transport>;

std::string NameOfSetting(const testing::TestParamInfo<Setting>& info) {
  const auto [coordinator, transport] = info.param;
  return std::string(coordinator ? "Coordinator" : "Member") + "Over_" + NameOf(transport);
}

auto Transports() { return testing::ValuesIn(kEveryTransport); }

class Failure : public testing::TestWithParam<Setting> {
 protected:
  absl::Status Lookup() { return table_.Lookup(ids_, absl::MakeSpan(rows_)); }
  absl::Status Update() { return table_.Update(ids_, ones_); }
  absl::Status Create() { return client_.CreateTable(Counter("new", 1000, 1)).status(); }

  TestCluster cluster_{3};
  Table created_ = Must(cluster_.Connect().CreateTable(Counter("t", 1000, 1)));
  Client client_ = cluster_.Connect({.timeout = kTimeout, .transport = std::get<1>(GetParam())});
  Table table_ = Must(client_.OpenTable("t"));
  TestShard& victim_ =
      cluster_[(cluster_.CoordinatorIndex() + (std::get<0>(GetParam()) ? 0 : 1)) % 3];
  const std::string named_ = "shard " + victim_.address();
  const Ids ids_ = Range(1000);
  const Floats ones_ = Floats(1000, 1);
  Floats rows_ = Floats(1000);
};

INSTANTIATE_TEST_SUITE_P(Of, Failure, testing::Combine(testing::Bool(), Transports()),
                         NameOfSetting);

TEST_P(Failure, AKilledShardIsNamedByTheDeadline) {
  ASSERT_OK(Lookup());
  victim_.Kill();
  const absl::Status lookup = ByTheDeadline([&] { return Lookup(); });
  EXPECT_ERROR(lookup, kUnavailable, "table \"t\"", named_);
  EXPECT_FALSE(MaybeApplied(lookup));
  const absl::Status update = ByTheDeadline([&] { return Update(); });
  EXPECT_ERROR(update, kUnavailable, named_, "may have reached");
  EXPECT_TRUE(MaybeApplied(update));
  EXPECT_ERROR(ByTheDeadline([&] { return Create(); }), kUnavailable, named_);
}

TEST_P(Failure, AFrozenShardIsNamedByTheDeadlineAndServesAgainWhenThawed) {
  victim_.Freeze();
  EXPECT_ERROR(ByTheDeadline([&] { return Lookup(); }), kDeadlineExceeded, named_);
  EXPECT_ERROR(ByTheDeadline([&] { return Update(); }), kDeadlineExceeded, named_);
  victim_.Thaw();
  ASSERT_OK(Update());
  // The failed update was sent many times, and counts once at most.
  EXPECT_THAT(AllRows(table_), Each(testing::AnyOf(-1, -2)));
}

TEST_P(Failure, AnInterruptScopeEndsACallThatWaits) {
  const Table patient =
      Must(cluster_.Connect({.timeout = absl::Hours(1), .transport = std::get<1>(GetParam())})
               .OpenTable("t"));
  victim_.Freeze();
  int asked = 0;
  const InterruptScope scope([&] { return ++asked == 3; });
  const absl::Status status = patient.Update(ids_, ones_);
  EXPECT_ERROR(status, kCancelled, named_);
  EXPECT_TRUE(MaybeApplied(status));
  EXPECT_FALSE(MaybeApplied(patient.Update(ids_, ones_)));
  EXPECT_EQ(asked, 3);
}

TEST_P(Failure, AShardThatRestartedBlankGivesDataLoss) {
  ASSERT_OK(Lookup());
  victim_.Kill();
  victim_.Start();
  EXPECT_ERROR(Lookup(), kDataLoss, named_, "lost its rows");
  EXPECT_ERROR(Update(), kDataLoss, named_);
  EXPECT_ERROR(Create(), kDataLoss, named_);
  const Client newcomer = cluster_.Connect();
  EXPECT_ERROR(newcomer.OpenTable("t"), kDataLoss, named_);
  EXPECT_ERROR(newcomer.CreateTable(Counter("t", 1000, 1), {.exist_ok = true}), kDataLoss, named_);
  EXPECT_ERROR(newcomer.CreateTable(Counter("t", 1000, 1), {.replace = true}), kDataLoss, named_);
}

TEST_P(Failure, ARestartedShardInANewClusterNeverServesTheOldOne) {
  victim_.Kill();
  victim_.Start();
  ASSERT_OK(Must(Client::Connect({victim_.address()})).CreateTable(Counter("t", 1000, 1)));
  EXPECT_ERROR(Lookup(), kDataLoss, named_);
}

TEST_P(Failure, AnyLiveMemberIsEnoughToConnect) {
  victim_.Freeze();
  EXPECT_EQ(cluster_.Connect({.timeout = kTimeout}).addresses(), cluster_.addresses());
}

class MemberFailure : public Failure {};
INSTANTIATE_TEST_SUITE_P(Of, MemberFailure, testing::Values(Setting{false, Transport::kAuto}),
                         NameOfSetting);

TEST_P(MemberFailure, ACreationThatMeetsAFrozenShardLeavesNothingBehind) {
  const std::vector<int64_t> before = cluster_.MemoryUsed();
  victim_.Freeze();
  const absl::Status status = ByTheDeadline([&] { return Create(); });
  EXPECT_ERROR(status, kDeadlineExceeded, named_, "was not created");
  EXPECT_FALSE(MaybeApplied(status));
  victim_.Thaw();
  EXPECT_ERROR(client_.OpenTable("new"), kNotFound, "new");
  EXPECT_TRUE(Eventually([&] { return cluster_.MemoryUsed() == before; }));
  EXPECT_OK(Create());
}

TEST_P(MemberFailure, ADropReachesAFrozenShardOnceItThaws) {
  victim_.Freeze();
  EXPECT_ERROR(client_.DropTable("t"), kDeadlineExceeded, named_, "may have been dropped");
  victim_.Thaw();
  EXPECT_TRUE(Eventually([&] { return cluster_.MemoryUsed() == Ids{0, 0, 0}; }));
}

TEST_P(MemberFailure, QueuedBackgroundCallsDoNotEachWaitOutTheTimeout) {
  victim_.Freeze();
  const absl::Status last = ByTheDeadline([&] {
    std::vector<Pending> calls(20);
    for (Pending& call : calls) call = table_.UpdateAsync(ids_, ones_);
    absl::Status status;
    for (Pending& call : calls) status = call.Wait();
    return status;
  });
  EXPECT_ERROR(last, kDeadlineExceeded, "not sent", named_);
  EXPECT_FALSE(MaybeApplied(last));
  EXPECT_THAT(std::string(last.message()), testing::Not(testing::HasSubstr("may have")));
}

TEST_P(MemberFailure, AfterEveryShardRestartsReconnectFindsANewCluster) {
  for (size_t i = 0; i < 3; ++i) {
    cluster_[i].Kill();
    cluster_[i].Start();
  }
  EXPECT_ERROR(Lookup(), kDataLoss, "lost its rows");
  ASSERT_OK(client_.Reconnect());
  EXPECT_TRUE(Must(client_.ListTables()).empty());
  EXPECT_ERROR(Lookup(), kDataLoss, "table \"t\"");
}

TEST_P(MemberFailure, ReconnectThroughTheOneRestartedShardDoesNotFormANewCluster) {
  const Client client = Must(Client::Connect({victim_.address()}));
  victim_.Kill();
  victim_.Start();
  ASSERT_OK(client.Reconnect());
  EXPECT_ERROR(client.CreateTable(Counter("t", 1000, 1), {.exist_ok = true}), kDataLoss, named_);
}

TEST_P(MemberFailure, ManyCreatorsAllHearOfAFrozenShardByTheDeadline) {
  victim_.Freeze();
  std::vector<std::jthread> creators(12);
  for (std::jthread& creator : creators) {
    creator = std::jthread(
        [&] { EXPECT_ERROR(ByTheDeadline([&] { return Create(); }), kDeadlineExceeded, named_); });
  }
}

TEST(ForkedChild, FailsAtOnceAndLeavesTheParentsWritesIntact) {
  const TestCluster cluster(1);
  std::optional<Table> table = Must(cluster.Connect().CreateTable(Counter("t", 1, 1)));
  const Ids id = {0};
  const Floats one = {1};
  ASSERT_OK(table->UpdateAsync(id, one).Wait());
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool refused = absl::IsFailedPrecondition(table->Update(id, one)) &&
                         absl::IsFailedPrecondition(table->UpdateAsync(id, one).Wait()) &&
                         absl::IsFailedPrecondition(Client::Connect(cluster.addresses()).status());
    table.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  ASSERT_OK(table->Update(id, one));
  EXPECT_THAT(AllRows(*table), Each(-2));
}

TEST(FrozenShard, AnUpdateTooLargeForTheSocketStillEndsByTheDeadline) {
  TestCluster cluster(1);
  ASSERT_OK(cluster.Connect().CreateTable(Counter("t", 4000, 1000)));
  const Table table =
      Must(cluster.Connect({.timeout = kTimeout, .transport = Transport::kGrpc}).OpenTable("t"));
  const Floats ones(4'000'000, 1);
  // These widen HTTP/2's window until the socket is what blocks.
  for (int i = 0; i < 20; ++i) table.Update(Range(4000), ones).IgnoreError();
  cluster[0].Freeze();
  EXPECT_ERROR(ByTheDeadline([&] { return table.Update(Range(4000), ones); }), kDeadlineExceeded,
               cluster[0].address());
}

}  // namespace
}  // namespace embank::test
