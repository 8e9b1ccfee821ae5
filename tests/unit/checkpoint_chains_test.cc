// Incremental checkpoints: what a chain holds, which parent a save picks, and what pruning spares.
#include <filesystem>
#include <fstream>
#include <random>

#include <absl/strings/str_replace.h>
#include <embank/files.h>

#include "tests/support/matchers.h"
#include "tests/support/scratch_directory.h"
#include "tests/unit/memory_file_system.h"
#include "tests/unit/model_checkpoints.h"

namespace embank::test {
namespace {

std::vector<PlainTable> TablesOfEachShape() {
  return {PlainTable(TableSpec{.name = "dense", .rows = 60, .dim = 3, .optimizer = SparseAdam{}}),
          PlainTable(TableSpec{.name = "keys", .rows = kAnyKey, .dim = 2}),
          PlainTable(TableSpec{.name = "odd",
                               .rows = 60,
                               .dim = 3,
                               .dtype = DType::kBFloat16,
                               .optimizer = RowWiseAdagrad{},
                               .grow = true})};
}

void ChangeAtRandom(PlainTable& table, std::mt19937& random) {
  for (size_t left = random() % 12; left > 0; --left) {
    const int64_t key = static_cast<int64_t>(random() % 20) * 3 - (table.spec.rows < 0 ? 30 : 0);
    if (table.spec.grow && random() % 3 == 0) {
      table.Remove(key);
    } else {
      table.Write(key);
    }
  }
  if (random() % 15 == 0) table.cut += 100;  // Its shards cannot vouch for the changes.
  if (random() % 30 == 0) ++table.id;
}

TEST(ChainModel, EveryCheckpointThatStaysHoldsWhatTheTablesHeld) {
  int deltas = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](unsigned most) { return static_cast<int64_t>(1 + random() % most); };
    MemoryStore store(seed % 2 == 0 ? StoreKind::kRenames : StoreKind::kObjects);
    const io::Folder run("s3://bucket/run", HostOf(store));
    std::vector<PlainTable> tables = TablesOfEachShape();
    std::map<std::string, RecordsByTable> expected;
    std::set<std::string> spared;
    for (int step = 10; step < 26; ++step) {
      for (PlainTable& table : tables) ChangeAtRandom(table, random);
      const std::string name = std::to_string(step);
      const PlainSave save{up_to(8) > 1, up_to(6) > 1 ? up_to(3) : 0, up_to(3),
                           static_cast<size_t>(3 + up_to(30))};
      deltas += Must(SavePlain(run.Child(name), tables, save)).parent ? 1 : 0;
      expected[name] = RecordsOf(tables);
      if (save.keep_last == 0) spared.insert(name);
      std::set<std::string> missing = spared;
      missing.insert(name);
      for (const FileEntry& entry : Must(run.List())) {
        missing.erase(entry.name);
        ASSERT_EQ(Must(LoadPlain(run.Child(entry.name), up_to(4))), expected.at(entry.name));
      }
      ASSERT_THAT(missing, testing::IsEmpty());
    }
  }
  EXPECT_GT(deltas, 100);
}

TEST(ChainModel, AKillWhilePruningBreaksNoChain) {
  for (int allowed = 0, made = 1; made >= allowed; ++allowed) {
    SCOPED_TRACE(allowed);
    MemoryStore store(StoreKind::kObjects);
    const io::Folder run("run", HostOf(store));
    std::vector<PlainTable> tables = {PlainTable(TableSpec{.name = "t", .rows = 9, .dim = 2})};
    for (const char* name : {"1", "2", "3"})
      ASSERT_OK(SavePlain(run.Child(name), tables, {.incremental = true, .keep_last = 9}));
    const io::Manifest last = Must(SavePlain(run.Child("4"), tables));
    made = 0;
    const auto kill = [&](const std::string& /*operation*/, const std::string& /*path*/) {
      return made++ < allowed ? absl::OkStatus() : absl::UnavailableError("killed");
    };
    io::Prune(io::Folder("run/4", HostOf(store, kill)), last, 1).IgnoreError();
    for (const FileEntry& entry : Must(run.List())) {
      if (!store.files.contains("run/" + entry.name + "/manifest.json")) continue;
      EXPECT_EQ(Must(LoadPlain(run.Child(entry.name))), RecordsOf(tables));
    }
    if (made <= allowed) {
      EXPECT_EQ(Must(run.List()).size(), 1U);
    }
  }
}

class Chains : public testing::Test {
 protected:
  std::filesystem::path At(const std::string& name) const { return scratch_.path() / name; }

  // Changes one row first.
  io::Manifest Save(const std::string& name, const PlainSave& save = {.incremental = true}) {
    tables_[0].Write(tables_[0].writes % 60);
    return Must(SavePlain(At(name), tables_, save));
  }

  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(scratch_.path()))
      names.insert(entry.path().filename().string());
    return names;
  }

  ScratchDirectory scratch_;
  std::vector<PlainTable> tables_ = TablesOfEachShape();
};

TEST_F(Chains, AKeyThatIsRemovedAndWrittenInOneDeltaIsThere) {
  for (int64_t key : {1, 2, 3}) tables_[1].Write(key);
  Save("1");
  tables_[1].Remove(1);
  tables_[1].Remove(2);
  tables_[1].Write(2);
  Save("2");
  EXPECT_EQ(Must(LoadPlain(At("2"))), RecordsOf(tables_));

  int64_t left = -1;
  const auto note = [&](int64_t done, int64_t total) { left = total - done; };
  const CheckpointInfo info = Must(InspectCheckpoint(At("2"), {.verify = true, .progress = note}));
  EXPECT_EQ(left, 0);
  EXPECT_EQ(info.version, 2);
  ASSERT_EQ(info.chain.size(), 2U);
  EXPECT_TRUE(std::filesystem::equivalent(info.chain[1].path, At("1")));
  EXPECT_TRUE(info.tables[1].incremental);
  EXPECT_EQ(info.tables[1].stored_rows, 2);
  EXPECT_EQ(info.tables[1].written_rows, 1);
  EXPECT_EQ(info.tables[1].removed_rows, 2);
  EXPECT_EQ(Must(ReadExtra(At("2"))), "extra");
}

TEST_F(Chains, ARenamedParentIsFoundAndAMissingOneIsNamed) {
  Save("older", {});
  Save("base");
  Save("child");
  std::filesystem::rename(At("base"), At("best"));
  EXPECT_EQ(Must(LoadPlain(At("child"))), RecordsOf(tables_));
  EXPECT_EQ(Must(LatestCheckpoint(scratch_.path())), At("child"));
  std::filesystem::remove_all(At("best"));
  EXPECT_ERROR(LoadPlain(At("child")), kDataLoss, "the parent of", "/base\" is missing");
  EXPECT_EQ(Must(LatestCheckpoint(scratch_.path())), At("older"));
  EXPECT_FALSE(Save("next").parent.has_value());
}

TEST_F(Chains, DamageToAnyFileOfAParentIsNamed) {
  tables_[1].Write(5);
  const io::Manifest base = Save("1");
  tables_[1].Remove(5);
  const io::Manifest middle = Save("2");
  Save("3");
  for (const std::filesystem::path& path :
       {At("1") / base.tables[0].files[0].name, At("1") / "manifest.json",
        At("2") / middle.tables[0].files[0].name, At("2") / middle.tables[0].ids[0].name,
        At("2") / middle.tables[1].removed[0].name}) {
    std::ifstream file(path, std::ios::binary);
    const std::string whole(std::istreambuf_iterator<char>(file), {});
    std::string flipped = whole;
    flipped.back() ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(1)}) {
      std::ofstream(path, std::ios::binary) << damaged;
      EXPECT_ERROR(InspectCheckpoint(At("3"), {.verify = true}), kDataLoss,
                   path.filename().string());
    }
    std::ofstream(path, std::ios::binary) << whole;
  }
  EXPECT_OK(InspectCheckpoint(At("3"), {.verify = true}));
}

TEST_F(Chains, AParentIsNotOverwrittenButItsCopyAndItsChildAre) {
  Save("base");
  Save("child");
  EXPECT_ERROR(SavePlain(At("base"), tables_), kFailedPrecondition, "child\" builds on");
  std::filesystem::copy(At("base"), At("copy"));
  Save("copy", {});
  EXPECT_EQ(Must(LoadPlain(At("child"))).at("keys").size(), 0U);
  EXPECT_FALSE(Save("child").parent.has_value());  // The shards have forgotten the base's cut.
  Save("base", {});
}

TEST_F(Chains, OnlyTablesWithTheSameSettingsAndIdBuildOnTheParent) {
  Save("1");
  Save("full", {});
  std::filesystem::create_directory_symlink("1", At("link"));
  std::vector<io::TableToSave> wanted = {
      {tables_[0].spec, 1}, {tables_[1].spec, 2}, {tables_[2].spec, 1}};
  wanted[2].spec.dim = 4;
  const io::ParentChoice choice = Must(io::ChooseParent(At("2"), wanted, io::Series::kKept));
  EXPECT_EQ(choice.parent.value().folder, "1");
  EXPECT_THAT(choice.since, testing::ElementsAre(1U, 0U, 0U));
  EXPECT_FALSE(Must(io::ChooseParent(At("1/"), wanted, io::Series::kKept)).parent.has_value());
  wanted.pop_back();
  EXPECT_FALSE(Must(io::ChooseParent(At("2"), wanted, io::Series::kKept)).parent.has_value());
  EXPECT_EQ(Must(io::SeriesName(At("1"), io::Series::kKept)),
            Must(io::SeriesName(At("full/../absent/"), io::Series::kKept)));
  EXPECT_NE(Must(io::SeriesName(At("1"), io::Series::kKept)),
            Must(io::SeriesName(At("1/inner"), io::Series::kKept)));
}

TEST_F(Chains, ASaveGoesFullWhenItsChainIsLongOrLarge) {
  for (int link = 0; link <= 32; ++link)
    ASSERT_EQ(Save(std::to_string(link)).parent.has_value(), link % 32 != 0) << link;
  for (int round = 0; round < 3; ++round) {
    for (int64_t row = 0; row < 30; ++row) tables_[0].Write(row);
    EXPECT_EQ(Save("half " + std::to_string(round)).parent.has_value(), round < 2);
  }
}

TEST_F(Chains, KeepLastSparesAncestorsAndThoseSavedWithoutIt) {
  Save("best", {});
  for (const char* name : {"1", "2", "3"}) Save(name, {.incremental = true, .keep_last = 1});
  EXPECT_THAT(Names(), testing::ElementsAre("1", "2", "3", "best"));
  std::filesystem::rename(At("2"), At("mine"));
  Save("4", {.keep_last = 1});
  EXPECT_THAT(Names(), testing::ElementsAre("1", "4", "best", "mine"));
  std::filesystem::remove_all(At("mine"));
  {
    const io::CheckpointReader reader = Must(io::CheckpointReader::Open(At("4")));
    Save("5", {.keep_last = 1});
    EXPECT_THAT(Names(), testing::ElementsAre("4", "5", "best"));
  }
  Save("6", {.keep_last = 1});
  EXPECT_THAT(Names(), testing::ElementsAre("6", "best"));
}

TEST_F(Chains, ANewerVersionIsRefusedAndNotOverwritten) {
  scratch_.Write("c/manifest.json", R"({"format": "embank-checkpoint", "version": 4})");
  EXPECT_ERROR(LoadPlain(At("c")), kFailedPrecondition, "version 4", "upgrade");
  EXPECT_ERROR(LatestCheckpoint(scratch_.path()), kFailedPrecondition, "version 4");
  EXPECT_ERROR(SavePlain(At("c"), tables_), kFailedPrecondition, "left alone");
}

TEST_F(Chains, AParentOutsideTheFolderIsRefused) {
  Save("1");
  std::string text =
      absl::StrReplaceAll(io::Compose(Save("2")), {{R"("folder": "1")", R"("folder": "../1")"}});
  io::Seal(text);
  EXPECT_ERROR(io::ParseManifest(text), kDataLoss, "not beside");
}

TEST_F(Chains, ServingShardsKnowAFullCheckpointAsTheFirstReleaseDoes) {
  const auto golden = std::filesystem::path(EMBANK_GOLDEN_CHECKPOINT) / "manifest.json";
  std::ifstream file(golden, std::ios::binary);
  const std::string released(std::istreambuf_iterator<char>(file), {});
  io::Manifest manifest = Must(io::ParseManifest(released));
  EXPECT_FALSE(manifest.keep_last);
  manifest.keep_last = true;
  manifest.tables[0].cut = 7;
  EXPECT_EQ(io::ComposeIdentity(Must(io::ParseManifest(io::Compose(manifest)))), released);

  EXPECT_EQ(Save("1").version(), 1);
  const io::Manifest delta = Save("2");
  io::Manifest other = delta;
  other.parent.value().checksum = "0123456789abcdef";
  EXPECT_NE(io::ComposeIdentity(other), io::ComposeIdentity(delta));
}

TEST(ManyTables, AreSpreadOverTheShares) {
  MemoryStore store(StoreKind::kObjects);
  const io::Folder folder("run/c", HostOf(store));
  std::vector<PlainTable> tables;
  for (int i = 1000; i < 2000; ++i)
    tables.emplace_back(TableSpec{.name = std::to_string(i), .rows = 2, .dim = 2});
  ASSERT_OK(SavePlain(folder, tables));
  EXPECT_EQ(Must(LoadPlain(folder, 2)), RecordsOf(tables));
  const io::CheckpointReader reader = Must(io::CheckpointReader::Open(folder));
  int read_by_first = 0;
  for (const io::SavedTable& table : reader.manifest().tables)
    read_by_first += reader.BytesToRead(table, {0, 4}) > 0 ? 1 : 0;
  EXPECT_EQ(read_by_first, 250);
}

}  // namespace
}  // namespace embank::test
