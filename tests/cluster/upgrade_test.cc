// What a client does when it needs more than a shard can do. If EMBANK_OLD_SHARD names the `embank`
// program of the first release, these tests run against shards of that release.
#include <cstdlib>
#include <string>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "client/admin/catalog_calls.h"
#include "client/files/restore_fit.h"
#include "client/routing/cluster.h"
#include "client/routing/join.h"
#include "client/routing/router.h"
#include "common/model/features.h"
#include "common/model/spec.h"
#include "common/transport/call.h"
#include "embank/group.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

class Upgrade : public testing::Test {
 protected:
  static const char* OldProgram() { return std::getenv("EMBANK_OLD_SHARD"); }
  static Words Launcher() { return {OldProgram() != nullptr ? OldProgram() : Program("embank")}; }

  // Matches an error that names either shard, and ends as `ending`.
  auto NamesAShard(const std::string& ending) const {
    return testing::AnyOf(testing::EndsWith(absl::StrCat("shard ", first_.address(), ending)),
                          testing::EndsWith(absl::StrCat("shard ", second_.address(), ending)));
  }

  TestShard first_{{}, Launcher()};
  TestShard second_{{}, Launcher()};
  const Words addresses_ = {first_.address(), second_.address()};
  const Client client_ = Must(Client::Connect(addresses_));
  internal::Router router_{
      Must(internal::JoinCluster(addresses_, PlainNetwork(), absl::Seconds(30)))};
};

TEST_F(Upgrade, AShardListsItsFeaturesUnlessItIsOfTheRelease) {
  const internal::Reports reports =
      internal::Probe(router_.cluster()->endpoints, absl::Seconds(30));
  EXPECT_EQ(Must(reports[0]).features, OldProgram() != nullptr ? Features() : ShardFeatures());
}

TEST_F(Upgrade, AFeatureThatAShardLacksIsRefusedByName) {
  const absl::Status status = internal::RequireFeatures(router_, {"table:grow", "time-travel"});
  EXPECT_ERROR(status, kUnimplemented, "upgrade");
  EXPECT_THAT(std::string(status.message()),
              NamesAShard(" lacks the feature \"time-travel\"; upgrade it"));
}

TEST_F(Upgrade, ATableThatNeedsOneIsNotCreated) {
  TableSpec spec = Must(ResolveSpec(Counter("later", 100, 4)));
  spec.dtype = static_cast<DType>(99);  // It stands for a stored type of a later release.
  const absl::Status status = internal::CreateEntry(router_, {.id = 1, .spec = spec}, {});
  EXPECT_ERROR(status, kUnimplemented, "table \"later\"", "upgrade");
  EXPECT_THAT(std::string(status.message()),
              NamesAShard(" lacks the feature \"dtype:unknown\"; upgrade it"));
  EXPECT_THAT(Must(client_.ListTables()), testing::IsEmpty());
}

TEST_F(Upgrade, ACheckpointThatNeedsOneIsNotRestored) {
  const io::SavedTable saved{.spec = Must(ResolveSpec(Counter("later", 100, 4)))};
  std::vector<internal::RestoredTable> tables = {{&saved, saved.spec}};
  const internal::RestorePlan plan =
      Must(internal::PlanRestore({addresses_, *router_.cluster(), {"later"}}));
  EXPECT_OK(internal::CheckHasFeatures(plan, tables));

  tables[0].spec.dtype = static_cast<DType>(99);
  EXPECT_THAT(std::string(internal::CheckHasFeatures(plan, tables).message()),
              NamesAShard(" lacks the feature \"dtype:unknown\"; upgrade it"));
}

TEST_F(Upgrade, ACallThatAShardDoesNotKnowIsRefusedByName) {
  const auto shard = router_.cluster()->endpoints[0];
  std::vector<wire::Call> calls = {{.endpoint = shard.get()}};
  wire::CallAll("/embank.v1.Shard/TimeTravel", calls, {.timeout = absl::Seconds(30)});
  EXPECT_ERROR(calls[0].reply, kUnimplemented, "shard " + shard->address(), "upgrade");
}

TEST_F(Upgrade, WhatServingNeedsIsRefusedByOldShardsAndKeysAreNot) {
  const Table table = Must(client_.CreateTable(Counter("t", kAnyKey, 1)));
  ASSERT_OK(table.Assign(Ids{4, 2}, Floats{1, 2}));
  EXPECT_THAT(Must(table.Keys()), testing::ElementsAre(2, 4));
  const TestCluster other(1);
  const Table source = Must(other.Connect().CreateTable(Counter("u", 1, 1)));
  for (const absl::Status& status :
       {client_.CreateTable({.name = "f", .rows = 1, .dim = 1, .optimizer = Frozen{}}).status(),
        table.Copy("copy").status(), table.Nearest(Floats{1}, 1).status(), table.Stats().status(),
        Must(table.MirrorTo(other.Connect())).Sync().status(),
        Must(source.MirrorTo(client_)).Sync().status()}) {
    EXPECT_EQ(status.code(),
              OldProgram() != nullptr ? absl::StatusCode::kUnimplemented : absl::StatusCode::kOk)
        << status;
  }
}

TEST_F(Upgrade, AGroupSendsBagsToAnyShard) {
  const Table table = Must(client_.CreateTable(Counter("t", 4000, 16)));
  const Group group = Must(client_.JoinGroup("g", {}));
  const Ids ids = Range(4000);
  const Ids offsets = {0, 2000};
  const Floats gradients(32, -1);
  for (int i = 0; i < 2; ++i)
    ASSERT_OK(group.UpdateMany(
        std::array{UpdateItem{table, ids, gradients, Bags{offsets, BagMode::kSum}}}));
  EXPECT_THAT(AllRows(table), testing::Each(2));
  EXPECT_EQ(table.step(), 2);
}

TEST_F(Upgrade, AnUpdateWithItsOwnBeta1IsRefusedRatherThanIgnored) {
  const Table table = Must(client_.CreateTable(
      {.name = "t", .rows = 1, .dim = 1, .init = Constant{}, .optimizer = SparseAdam{.lr = 1}}));
  ASSERT_OK(table.Update(Ids{0}, Floats{1}));
  const absl::Status status = table.Update(Ids{0}, Floats{-1}, {.beta1 = 0});
  if (OldProgram() != nullptr) {
    EXPECT_THAT(std::string(status.message()),
                NamesAShard(" lacks the feature \"update:beta1\"; upgrade it"));
  }
  // Without momentum, the second step undoes the first.
  EXPECT_NEAR(AllRows(table)[0], OldProgram() != nullptr ? -1 : 0, 1e-5);
}

TEST_F(Upgrade, TcpIsRefusedByNameOnAShardOfTheRelease) {
  const absl::Status status = Client::Connect(addresses_, {.transport = Transport::kTcp}).status();
  EXPECT_EQ(absl::StrContains(status.message(), "does not offer the transport \"tcp\""),
            OldProgram() != nullptr)
      << status;
}

TEST_F(Upgrade, TheFeaturesOfTheReleaseCostNoCall) {
  first_.Stop();
  second_.Stop();
  EXPECT_OK(internal::RequireFeatures(router_, ReleaseFeatures()));
}

TEST_F(Upgrade, ATableWithTheFeaturesOfTheReleaseKeepsItsSettingsOnANewcomer) {
  const TableSpec spec = {
      .name = "t",
      .rows = 100,
      .dim = 4,
      .dtype = DType::kBFloat16,
      .init = Uniform{.low = -1, .high = 2},
      .optimizer = SparseAdam{.lr = 0.5, .betas = {0.1, 0.2}, .eps = 0.3, .weight_decay = 0.4},
      .seed = 7,
      .grow = true,
      .admit_probability = 0.5};
  ASSERT_OK(client_.CreateTable(spec));
  const TestShard newcomer({}, Launcher());
  EXPECT_GT(Must(client_.AddShards({newcomer.address()})), 0);

  const internal::Endpoints added =
      Must(internal::MakeEndpoints({newcomer.address()}, PlainNetwork()));
  const ShardReport report = Must(internal::Probe(added, absl::Seconds(30))[0]);
  ASSERT_EQ(report.tables.size(), 1U);
  EXPECT_EQ(report.tables[0].entry.spec, spec);
}

}  // namespace
}  // namespace embank::test
