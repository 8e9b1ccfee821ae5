// Saves that are killed, that meet errors, and that race each other without locks.
#include <algorithm>
#include <condition_variable>
#include <random>
#include <thread>

#include <absl/strings/match.h>

#include "tests/support/matchers.h"
#include "tests/unit/memory_file_system.h"
#include "tests/unit/model_checkpoints.h"

namespace embank::test {
namespace {

constexpr char kContested[] = "s3://bucket/run/last";

// Lets one saver run at a time, from one of its operations to the next.
class Turns {
 public:
  // `prefer` names the saver that makes the next operation. If that has ended, the next one does.
  Turns(size_t savers, std::function<size_t()> prefer)
      : states_(savers, kRunning), prefer_(std::move(prefer)) {}

  void Wait(size_t saver) {
    std::unique_lock lock(mutex_);
    Pass(saver, kWaiting);
    changed_.wait(lock, [&] { return states_[saver] == kRunning; });
  }

  void End(size_t saver) {
    const std::unique_lock lock(mutex_);
    Pass(saver, kEnded);
  }

 private:
  enum State { kRunning, kWaiting, kEnded };

  void Pass(size_t saver, State state) {
    states_[saver] = state;
    if (std::count(states_.begin(), states_.end(), kRunning) > 0 ||
        std::count(states_.begin(), states_.end(), kWaiting) == 0) {
      return;
    }
    size_t next = prefer_();
    while (states_[next % states_.size()] != kWaiting) ++next;
    states_[next % states_.size()] = kRunning;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<State> states_;
  std::function<size_t()> prefer_;
};

class CommitProtocol : public testing::TestWithParam<StoreKind> {
 protected:
  // Each version has other rows.
  static std::vector<PlainTable> Version(int64_t number) {
    PlainTable table(TableSpec{.name = "t", .rows = kAnyKey, .dim = 2});
    table.Write(number);
    return {table};
  }

  static absl::Status Save(const std::shared_ptr<FileSystem>& host, int64_t version,
                           const PlainSave& save = {}) {
    std::vector<PlainTable> tables = Version(version);
    return SavePlain(io::Folder(kContested, host), tables, save).status();
  }

  // It throws unless the folder holds a whole checkpoint.
  int64_t SavedVersion() {
    const RecordsByTable found = Must(LoadPlain(io::Folder(kContested, HostOf(store_))));
    const int64_t version = found.at("t").begin()->first;
    EXPECT_EQ(found, RecordsOf(Version(version)));
    return version;
  }

  void StartWithVersionZero() {
    store_.files.clear();
    ASSERT_OK(Save(HostOf(store_), 0));
  }

  bool HasLitter() {
    const io::Manifest manifest = Must(io::ReadManifest(io::Folder(kContested, HostOf(store_))));
    return store_.files.size() != manifest.files().size() + 1;
  }

  // Says whether there were any.
  bool AgeMarkers() {
    bool found = false;
    for (const std::string& path : store_.Paths()) {
      const size_t place = path.find("-commit-");
      if (place == std::string::npos) continue;
      const std::shared_ptr<std::string> bytes = store_.files[path];
      store_.files.erase(path);
      store_.files[path.substr(0, place) + "-commit-1"] = bytes;
      found = true;
    }
    return found;
  }

  void Race(size_t savers, std::function<size_t()> prefer) {
    StartWithVersionZero();
    Turns turns(savers, std::move(prefer));
    std::set<int64_t> succeeded;
    std::vector<std::thread> threads;
    for (size_t saver = 0; saver < savers; ++saver) {
      threads.emplace_back([&, saver] {
        const auto wait = [&](const std::string& /*operation*/, const std::string& /*path*/) {
          turns.Wait(saver);
          return absl::OkStatus();
        };
        const auto version = static_cast<int64_t>(saver) + 1;
        const absl::Status status = Save(HostOf(store_, wait), version);
        if (status.ok()) {
          succeeded.insert(version);
        } else {
          EXPECT_ERROR(status, kFailedPrecondition, "taken over");
        }
        EXPECT_OK(LoadPlain(io::Folder(kContested, HostOf(store_))));
        turns.End(saver);
      });
    }
    for (std::thread& thread : threads) thread.join();
    ASSERT_TRUE(succeeded.contains(SavedVersion()));
    ASSERT_OK(Save(HostOf(store_), 9));
    ASSERT_FALSE(HasLitter());
  }

  MemoryStore store_{GetParam()};
};

TEST_P(CommitProtocol, AKillAtAnyOperationLeavesAWholeCheckpointAndALaterSaveFreesTheRoom) {
  int kept_for_a_day = 0;
  for (int allowed = 0, made = 1; made >= allowed; ++allowed) {
    SCOPED_TRACE(allowed);
    StartWithVersionZero();
    made = 0;
    const auto kill = [&](const std::string& /*operation*/, const std::string& /*path*/) {
      return made++ < allowed ? absl::OkStatus() : absl::UnavailableError("killed");
    };
    const absl::Status status = Save(HostOf(store_, kill), 1, {.ranks = 2});
    const int64_t version = SavedVersion();
    EXPECT_TRUE(version == 1 || (version == 0 && !status.ok()));
    ASSERT_OK(Save(HostOf(store_), 2));
    if (AgeMarkers()) {
      ++kept_for_a_day;
      ASSERT_OK(Save(HostOf(store_), 2));
    }
    EXPECT_EQ(SavedVersion(), 2);
    EXPECT_FALSE(HasLitter());
  }
  // Only between the marker and the put.
  EXPECT_EQ(kept_for_a_day, GetParam() == StoreKind::kObjects ? 2 : 0);
}

TEST_P(CommitProtocol, AnErrorAtAnyOperationLeavesAWholeCheckpointWhetherOrNotItTookEffect) {
  for (const bool takes_effect : {false, true}) {
    for (int failing = 0, made = 1; made >= failing; ++failing) {
      SCOPED_TRACE(testing::Message() << takes_effect << " " << failing);
      StartWithVersionZero();
      made = 0;
      const MemoryFileSystem::Hook fail = [&](const std::string&, const std::string&) {
        return made++ == failing ? absl::UnavailableError("no answer") : absl::OkStatus();
      };
      const absl::Status status =
          Save(takes_effect ? HostOf(store_, {}, fail) : HostOf(store_, fail), 1);
      if (SavedVersion() == 1) continue;
      EXPECT_ERROR(status, kUnavailable, "no answer");
      if (!AgeMarkers()) {
        EXPECT_FALSE(HasLitter());
      }
    }
  }
}

TEST_P(CommitProtocol, TwoSaversThatEachStandStillAnywhereLeaveOneOfTheirCheckpoints) {
  constexpr int kOperations = 36;  // More than one of these saves makes.
  for (int first = 0; first < kOperations; ++first) {
    for (int second = 0; second < kOperations; ++second) {
      SCOPED_TRACE(testing::Message() << first << " " << second);
      int made = 0;
      ASSERT_NO_FATAL_FAILURE(Race(2, [&]() -> size_t {
        ++made;
        return made > first && made <= first + second ? 1 : 0;
      }));
    }
  }
}

TEST_P(CommitProtocol, ThreeSaversInAnyOrderLeaveOneOfTheirCheckpoints) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    size_t current = 0;
    ASSERT_NO_FATAL_FAILURE(Race(3, [&] {
      if (random() % (1 + seed % 12) == 0) current = random() % 3;
      return current;
    }));
  }
}

TEST_P(CommitProtocol, ARankThatWritesElsewhereIsNoticed) {
  StartWithVersionZero();
  MemoryStore elsewhere(GetParam());
  const io::Folder folder(kContested, HostOf(store_));
  auto first = Must(io::CheckpointWriter::Begin(folder, {.world_size = 2}));
  const io::Folder other(kContested, HostOf(elsewhere));
  EXPECT_ERROR(io::CheckpointWriter::Join(other, first->ticket(), 1), kFailedPrecondition, "rank 1",
               "same folder");

  elsewhere.files = store_.files;
  const auto second = Must(io::CheckpointWriter::Join(other, first->ticket(), 1));
  const PlainTable table = Version(1)[0];
  ASSERT_OK(WritePlainShare(*second, table, false, 1, {.ranks = 2}));
  const std::vector<std::string> reports = {Must(first->Finish()), Must(second->Finish())};
  const std::vector<io::SavedTable> tables = {io::SavedTable{table.spec, 1}};
  EXPECT_ERROR(first->Commit(reports, tables), kFailedPrecondition, "is missing", "same folder");
  first.reset();
  EXPECT_EQ(SavedVersion(), 0);
  EXPECT_FALSE(HasLitter());
}

TEST_P(CommitProtocol, RanksThatLeaveOutDenseRowsCannotCommit) {
  const PlainTable table(TableSpec{.name = "t", .rows = 10, .dim = 2});
  auto writer = Must(io::CheckpointWriter::Begin(io::Folder(kContested, HostOf(store_)), {}));
  ASSERT_OK(WritePlainShare(*writer, table, false, 0, {.ranks = 2}));
  const std::vector<std::string> reports = {Must(writer->Finish())};
  const std::vector<io::SavedTable> tables = {io::SavedTable{table.spec, 1}};
  EXPECT_ERROR(writer->Commit(reports, tables), kInvalidArgument, "each of its rows once");
  writer.reset();
  EXPECT_TRUE(store_.files.empty());
}

INSTANTIATE_TEST_SUITE_P(Stores, CommitProtocol,
                         testing::Values(StoreKind::kRenames, StoreKind::kObjects));

TEST(Mounts, OneThatCannotRenameIsRefusedBeforeAnyData) {
  MemoryStore store(StoreKind::kRenames);
  const auto refuse = [](const std::string& operation, const std::string& path) {
    EXPECT_FALSE(absl::EndsWith(path, "-extra") || absl::EndsWith(path, ".safetensors"));
    return operation == "rename" ? absl::FailedPreconditionError("not implemented")
                                 : absl::OkStatus();
  };
  EXPECT_ERROR(io::CheckpointWriter::Begin(io::Folder("/mnt/c", HostOf(store, refuse)), {}),
               kFailedPrecondition, "must rename");
  EXPECT_TRUE(store.files.empty());
}

}  // namespace
}  // namespace embank::test
