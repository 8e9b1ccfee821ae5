// Control operations among shards in one process, over links that can be cut.
#include "server/coordinator/coordinator.h"

#include <array>
#include <atomic>
#include <deque>
#include <string>
#include <thread>
#include <vector>

#include <embank/limits.h>

#include "server/coordinator/steps.h"
#include "tests/core/fake_cluster.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

enum class Link { kUp, kLosesRequests, kLosesReplies };

class Cluster : public testing::Test {
 protected:
  absl::Status Deliver(size_t to, const FakeCluster::Delivery& delivery) {
    const Link link = links_[to];
    absl::Status status = link == Link::kLosesRequests ? absl::OkStatus() : delivery();
    return link == Link::kUp ? status : absl::UnavailableError("shard:" + std::to_string(to + 1));
  }

  static Deadline Soon() { return After(absl::Seconds(10)); }

  static TableEntry Entry(uint64_t id, const std::string& name) {
    return {id, {name, 300, 1, DType::kFloat32, Constant{0}, SGD{}, 0}};
  }

  Outcome Form() { return coordinators_[0].Form(members_, 4, Soon()); }

  Outcome Create(uint64_t id, const std::string& name, IfExists if_exists = IfExists::kFail) {
    return coordinators_[0].CreateTable(Entry(id, name), if_exists, Soon());
  }

  Outcome Stage(uint64_t id, const std::string& name) {
    TableEntry entry = Entry(id, name);
    entry.staged = true;
    return coordinators_[0].CreateTable(entry, IfExists::kReplace, Soon());
  }

  static std::vector<uint64_t> IdsIn(const Catalog& catalog) {
    std::vector<uint64_t> ids;
    ids.reserve(catalog.tables.size());
    for (const TableEntry& entry : catalog.tables) ids.push_back(entry.id);
    return ids;
  }

  // Whether, before long, every shard lists `tables` tables and holds nothing else.
  bool SettlesOn(size_t tables) {
    for (const Deadline deadline = Soon(); Clock::now() < deadline; std::this_thread::yield()) {
      size_t bytes = 0;
      bool listed = true;
      for (const Shard& shard : shards_) {
        const ShardReport report = shard.Report("");
        bytes += report.memory_used;
        listed = listed && report.layout && report.tables.size() == tables;
      }
      if (listed && bytes == tables * 1200) return true;
    }
    return false;
  }

  std::array<std::atomic<Link>, 3> links_{};
  FakeCluster cluster_{{1 << 20, 1 << 20, 1 << 20},
                       [this](Message /*message*/, size_t to, const auto& delivery) {
                         return Deliver(to, delivery);
                       }};
  std::deque<Shard>& shards_ = cluster_.shards;
  const std::vector<Member>& members_ = cluster_.members;
  std::deque<Coordinator>& coordinators_ = cluster_.coordinators;
};

TEST_F(Cluster, AFormationThatMeetsAClaimedShardReleasesTheOthers) {
  ASSERT_OK(shards_[2].Claim(99));
  EXPECT_ERROR(Form().status, kAborted, "another cluster");
  EXPECT_FALSE(shards_[0].Report("").claimed);
  EXPECT_FALSE(shards_[1].Report("").claimed);
  shards_[2].Release(99);
  EXPECT_TRUE(Succeeded(Form()));
  EXPECT_TRUE(SettlesOn(0));
}

TEST_F(Cluster, OfTwoOverlappingFormationsExactlyOneSucceeds) {
  Outcome second;
  std::thread rival([&] { second = coordinators_[2].Form({members_[1], members_[2]}, 4, Soon()); });
  const Outcome first = coordinators_[0].Form({members_[0], members_[1]}, 4, Soon());
  rival.join();
  EXPECT_NE(Succeeded(first), Succeeded(second));
  const ShardReport loser = shards_[Succeeded(first) ? 2 : 0].Report("");
  EXPECT_FALSE(loser.claimed || loser.layout);
}

TEST_F(Cluster, OnlyTheCoordinatorCreatesTables) {
  ASSERT_TRUE(Succeeded(Form()));
  EXPECT_ERROR(coordinators_[1].CreateTable(Entry(1, "t"), IfExists::kFail, Soon()).status,
               kFailedPrecondition, "not the coordinator");
}

TEST_F(Cluster, ACreationWaitsForALinkAndThenFinishes) {
  ASSERT_TRUE(Succeeded(Form()));
  for (const Link broken : {Link::kLosesRequests, Link::kLosesReplies}) {
    links_[1] = broken;
    const Outcome waiting = Create(static_cast<int>(broken), "t", IfExists::kReplace);
    EXPECT_FALSE(waiting.done);
    EXPECT_ERROR(waiting.status, kUnavailable, "shard:2");
    links_[1] = Link::kUp;
    EXPECT_TRUE(Succeeded(Create(static_cast<int>(broken), "t", IfExists::kReplace)));
    EXPECT_TRUE(SettlesOn(1));
  }
}

TEST_F(Cluster, ATableWhoseClientVanishedIsAbandonedEverywhere) {
  ASSERT_TRUE(Succeeded(Form()));
  links_[1] = Link::kLosesReplies;
  ASSERT_FALSE(Create(1, "t").done);
  links_[1] = Link::kUp;
  EXPECT_TRUE(SettlesOn(0));
  EXPECT_TRUE(Succeeded(Create(2, "t")));
}

TEST_F(Cluster, ALateRepeatOfACreationBringsNothingBack) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "t")));
  ASSERT_TRUE(Succeeded(coordinators_[0].DropTable(1, Soon())));
  EXPECT_TRUE(Succeeded(Create(1, "t")));
  EXPECT_ERROR(coordinators_[0].CancelCreate(2, Soon()).status, kCancelled, "cancelled");
  EXPECT_ERROR(Create(2, "t").status, kCancelled, "cancelled");
  EXPECT_TRUE(SettlesOn(0));
}

TEST_F(Cluster, ALateCatalogChangesNothing) {
  ASSERT_TRUE(Succeeded(Form()));
  const Catalog empty = shards_[1].holdings()->catalog;
  ASSERT_TRUE(Succeeded(Create(1, "t")));
  EXPECT_OK(shards_[1].Adopt(empty));
  EXPECT_TRUE(SettlesOn(1));
}

TEST_F(Cluster, AShardThatMissedADropFreesThatTableBeforeBuildingTheNext) {
  ASSERT_TRUE(Succeeded(Form()));
  TableEntry large = Entry(1, "t");
  large.spec.rows = 500'000;  // Shard 0 holds half of it, which is nearly its limit.
  ASSERT_TRUE(Succeeded(coordinators_[0].CreateTable(large, IfExists::kFail, Soon())));
  Catalog later = shards_[0].holdings()->catalog;
  later.version += 2;
  later.tables.clear();
  later.pending = {2, large.spec};
  ASSERT_OK(shards_[0].Adopt(later));
  EXPECT_TRUE(Succeeded(shards_[0].WaitForWork(Soon())));
}

TEST_F(Cluster, ACommitShowsAllItsTablesOrNone) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "taken")));
  ASSERT_TRUE(Succeeded(Stage(2, "free")));
  ASSERT_TRUE(Succeeded(Stage(3, "taken")));
  const auto commit = [&](const std::vector<uint64_t>& ids, IfExists if_exists) {
    return coordinators_[0].Commit(shards_[0].generation(), {ids, if_exists}, Soon());
  };
  EXPECT_ERROR(commit({2, 3}, IfExists::kFail).status, kAlreadyExists, "taken its name");
  ASSERT_TRUE(Succeeded(Create(4, "free")));  // The refused commit has not taken this name.

  ASSERT_TRUE(Succeeded(commit({2, 3}, IfExists::kReplace)));
  for (const Shard& shard : shards_) {
    EXPECT_EQ(IdsIn(shard.holdings()->catalog), (std::vector<uint64_t>{2, 3}));
    EXPECT_FALSE(shard.holdings()->IsStaged(2) || shard.holdings()->IsStaged(3));
  }
}

TEST_F(Cluster, ARestoreKeepsOnlyTheCommittedTablesThatItDoesNotReplace) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "kept")));
  ASSERT_TRUE(Succeeded(Create(2, "replaced")));
  ASSERT_TRUE(Succeeded(Stage(3, "staged")));
  Layout next = shards_[0].holdings()->catalog.layout;
  next.ancestors = {next.generation};
  next.generation = 99;
  ASSERT_TRUE(Succeeded(coordinators_[0].Reform({next, {"replaced"}, true}, Soon())));
  EXPECT_EQ(IdsIn(shards_[2].holdings()->catalog), std::vector<uint64_t>{1});

  // The restored table has the old one's ID, and must not be taken for a repeat of its creation.
  ASSERT_TRUE(Succeeded(Stage(2, "replaced")));
  EXPECT_EQ(IdsIn(shards_[2].holdings()->catalog), (std::vector<uint64_t>{1, 2}));
}

TEST_F(Cluster, ALateRepeatOfARestoreNeitherStagesNorCommitsOverALaterOne) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "t")));
  const uint64_t generation = shards_[0].generation();
  const auto stage = [&](uint64_t epoch) {
    return coordinators_[0].Stage(generation, {{{1, Entry(1, "t").spec, true, 0, epoch, true}}},
                                  Soon());
  };
  const auto commit = [&](uint64_t epoch) {
    return coordinators_[0].Commit(generation, {{1}, IfExists::kFail, epoch}, Soon());
  };
  ASSERT_TRUE(Succeeded(stage(5)));
  ASSERT_TRUE(Succeeded(stage(6)));
  EXPECT_ERROR(stage(5).status, kAborted, "another restore");
  EXPECT_ERROR(commit(5).status, kAborted, "another restore");
  EXPECT_ERROR(shards_[2].holdings()->FindForCall(1, 6), kAborted, "under way");
  EXPECT_OK(shards_[2].holdings()->FindForCall(1, ~uint64_t{6}));

  ASSERT_TRUE(Succeeded(commit(6)));
  const StoredTable* const restored = shards_[2].holdings()->Find(1).get();
  EXPECT_TRUE(Succeeded(stage(6)));
  EXPECT_EQ(Must(shards_[2].holdings()->FindForCall(1, 6)).get(), restored);
  EXPECT_ERROR(shards_[2].holdings()->FindForCall(1, 0), kAborted, "reconnect()");
  EXPECT_TRUE(SettlesOn(1));
}

TEST_F(Cluster, ARestoreChangesNothingIfATableThatItDidNotCountHasTakenItsRoom) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "t")));
  ASSERT_TRUE(Succeeded(Create(2, "late")));
  Staging staging{{{1, Entry(1, "t").spec, true, 0, 5, true}}, {1}, 0};
  const uint64_t generation = shards_[0].generation();
  EXPECT_ERROR(coordinators_[0].Stage(generation, staging, Soon()).status, kAlreadyExists,
               "planned");
  EXPECT_OK(shards_[2].holdings()->FindForCall(1, 0));
  staging.counted.insert(2);
  EXPECT_TRUE(Succeeded(coordinators_[0].Stage(generation, staging, Soon())));
}

TEST_F(Cluster, AnUnfinishedRestoreKeepsNoOtherTablesMemory) {
  ASSERT_TRUE(Succeeded(Form()));
  const uint64_t generation = shards_[0].generation();
  const auto used = [&] { return shards_[2].Report(std::nullopt).memory_used; };
  const auto stage = [&](uint64_t id, const std::string& name, int64_t rows) {
    TableEntry entry{id, Entry(id, name).spec, true, 0, id, true};
    entry.spec.rows = rows;
    return Succeeded(coordinators_[0].Stage(generation, {{entry}}, Soon()));
  };
  ASSERT_TRUE(stage(1, "killed", 1));
  const int64_t before = used();
  ASSERT_TRUE(Succeeded(Create(2, "dropped")));
  ASSERT_GT(used(), before);
  ASSERT_TRUE(Succeeded(coordinators_[0].DropTable(2, Soon())));
  EXPECT_EQ(used(), before);

  ASSERT_TRUE(Succeeded(Create(3, "shrunk")));
  ASSERT_TRUE(stage(4, "shrunk", 1));
  ASSERT_TRUE(Succeeded(coordinators_[0].Commit(generation, {{4}, IfExists::kFail, 4}, Soon())));
  EXPECT_EQ(used(), 2 * before);
}

TEST_F(Cluster, ARestoreThatAShardHasNoRoomForLeavesTheOtherTables) {
  ASSERT_TRUE(Succeeded(Form()));
  ASSERT_TRUE(Succeeded(Create(1, "other")));
  TableEntry huge{2, Entry(2, "huge").spec, true, 0, 5, true};
  huge.spec.rows = int64_t{1} << 50;
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_ERROR(coordinators_[0].Stage(shards_[0].generation(), {{huge}}, Soon()).status,
                 kResourceExhausted, "huge");
  }
  EXPECT_TRUE(Succeeded(Create(3, "next")));
  EXPECT_TRUE(SettlesOn(2));
}

TEST_F(Cluster, AStagedTableWithoutALeaseIsDroppedButNotDuringARestoreOrAMove) {
  Catalog catalog;
  catalog.tables = {Entry(1, "committed"), Entry(2, "renewed"), Entry(3, "forsaken")};
  catalog.tables[1].staged = catalog.tables[2].staged = true;
  CatalogPublisher publisher(shards_[0], cluster_, [] {});
  RecentResults results;
  StagingLeases leases(absl::Hours(1));
  TableDirectory directory(catalog, publisher, results, leases, absl::Hours(1));
  leases.Renew(std::vector<uint64_t>{2});

  catalog.restoring = true;
  directory.DropExpiredStaged();
  catalog.restoring = false;
  catalog.move = Move{};
  directory.DropExpiredStaged();
  EXPECT_EQ(IdsIn(catalog), (std::vector<uint64_t>{1, 2, 3}));

  catalog.move.reset();
  directory.DropExpiredStaged();
  EXPECT_EQ(IdsIn(catalog), (std::vector<uint64_t>{1, 2}));
  EXPECT_EQ(catalog.version, 1U);
}

TEST_F(Cluster, HoldsTheStatedNumberOfTablesAndNoMore) {
  ASSERT_TRUE(Succeeded(coordinators_[0].Form({members_[0]}, 1, Soon())));
  const auto create = [&](int64_t id) {
    TableEntry entry = Entry(id, std::to_string(id));
    entry.spec.rows = 1;
    return coordinators_[0].CreateTable(entry, IfExists::kFail, Soon()).status;
  };
  for (int64_t id = 1; id <= kMaxTables; ++id) ASSERT_OK(create(id));
  EXPECT_ERROR(create(kMaxTables + 1), kFailedPrecondition, "1024 tables");
}

}  // namespace
}  // namespace embank::test
