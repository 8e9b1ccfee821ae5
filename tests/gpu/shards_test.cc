// Shard processes that hold their rows on a GPU.
#include <absl/strings/str_split.h>
#include <embank/cluster_status.h>
#include <nlohmann/json.hpp>

#include "tests/gpu/gpu_test.h"
#include "tests/support/random_run.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::HasSubstr;

TestCluster MixedCluster(int cpus, int gpus, const std::string& limit = "1GiB") {
  TestCluster cluster(cpus);
  for (int i = 0; i < gpus; ++i)
    cluster.Add({"--device", "cuda:0", "--memory-limit", limit}, {GpuProgram("embank")});
  return cluster;
}

nlohmann::json LocalShards(const Words& flags) {
  Words command = {GpuProgram("embank"), "local"};
  command.insert(command.end(), flags.begin(), flags.end());
  command.insert(command.end(), {"--", GpuProgram("embank"), "status", "--json"});
  const CommandResult result = RunCommand(command);
  EXPECT_EQ(result.status, 0) << result.err;
  return nlohmann::json::parse(result.out)["shards"];
}

GPU_TEST(GivesTheBitsOfTheCpuAndOfTheModel) {
  EXPECT_TRUE(SameBits(RunModel(MixedCluster(0, 1), {}), RunModel(TestCluster(1), {})));
}

GPU_TEST(ABoundedTableRemovesTheRowsThatTheModelDoes) {
  TestCluster cluster(0);
  cluster.Add({"--device", "cuda:0", "--memory-limit", "1GiB", "--partitions", "4"},
              {GpuProgram("embank")});
  RunBoundedModel(cluster, 4);
}

GPU_TEST(MixesWithCpuShards) {
  const ClientOptions exact{.pool_on_shards = false};
  EXPECT_TRUE(SameBits(RunModel(MixedCluster(1, 2), exact), RunModel(TestCluster(1), exact)));
}

GPU_TEST(ALargeBatchHasTheCpusBits) {
  std::vector<Floats> results;
  for (const int gpus : {0, 1}) {
    const TestCluster cluster = MixedCluster(1 - gpus, gpus);
    const Table table = Must(cluster.Connect().CreateTable(
        {.name = "t", .rows = 150'000, .dim = 32, .optimizer = SparseAdam{}}));
    ASSERT_OK(table.Update(Range(150'000), AllRows(table)));
    Floats& result = results.emplace_back(AllRows(table));
    Ids offsets = Range(1000);
    for (int64_t& offset : offsets) offset *= 150;
    const Bags bags{offsets, BagMode::kMean};
    ASSERT_OK(table.UpdateBags(Range(150'000), bags, absl::MakeSpan(result).first(32'000)));
    ASSERT_OK(table.LookupBags(Range(150'000), bags, absl::MakeSpan(result).first(32'000)));
  }
  EXPECT_TRUE(SameBits(results[0], results[1]));
}

GPU_TEST(BagsThatSpanRunsStagesAndThreadsAreSummedWhole) {
  const TestCluster cluster = MixedCluster(0, 1);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t", 150'000, 4)));
  ASSERT_OK(table.Assign(Range(150'000), Floats(600'000, 1)));
  Floats sums(16);
  ASSERT_OK(
      table.LookupBags(Range(150'000), {{0, 256, 513, 513}, BagMode::kSum}, absl::MakeSpan(sums)));
  for (size_t i = 0; i < sums.size(); ++i)
    EXPECT_EQ(sums[i], (Floats{256, 257, 0, 149'487}[i / 4]));
}

GPU_TEST(ACheckpointMovesBetweenGpusAndCpusAndTrainingGoesOnBitForBit) {
  for (const int64_t rows : {int64_t{20'000}, kAnyKey}) {
    const TableSpec spec{"t", rows, 33, DType::kBFloat16, Normal{}, SparseAdam{}};
    const Ids ids = Range(20'000);
    const TestCluster steady(1);
    const Table expected = Must(steady.Connect().CreateTable(spec));
    const ScratchDirectory scratch;
    ASSERT_OK(steady.Connect().Save(scratch.path()));
    for (const int gpus : {1, 2, 0}) {
      const TestCluster cluster = MixedCluster(gpus == 1 ? 0 : 1, gpus);
      const Client client = cluster.Connect();
      ASSERT_OK(client.Restore(scratch.path()));
      const Table table = Must(client.OpenTable("t"));
      for (const Table& one : {table, expected}) ASSERT_OK(one.Update(ids, Rows(one, ids)));
      EXPECT_TRUE(SameBits(Rows(table, ids), Rows(expected, ids)));
      ASSERT_OK(client.Save(scratch.path()));
    }
  }
}

GPU_TEST(FrozenTablesOfEveryTypeHaveTheCpusBits) {
  std::vector<Floats> results;
  for (const int gpus : {0, 1}) {
    const TestCluster cluster = MixedCluster(1 - gpus, gpus);
    Floats& result = results.emplace_back();
    const auto note = [&](const auto& items) {
      result.insert(result.end(), items.begin(), items.end());
    };
    for (const int64_t rows : {int64_t{3000}, kAnyKey}) {
      const Table table = Must(cluster.Connect().CreateTable({"t", rows, 19}, {.replace = true}));
      ASSERT_OK(table.Update(Range(2000), Rows(table, Range(2000))));
      for (const DType dtype :
           {DType::kFloat32, DType::kBFloat16, DType::kFloat16, DType::kInt8, DType::kFloat8}) {
        const Table copy =
            Must(table.Copy("copy", {.dtype = dtype, .optimizer = Frozen{}, .replace = true}));
        ASSERT_OK(copy.Assign(Ids{2500}, Rows(table, {1})));
        note(Rows(copy, Range(3000)));
        Floats sums(38);
        ASSERT_OK(copy.LookupBags(Range(2100), {{0, 200}, BagMode::kSum}, absl::MakeSpan(sums)));
        note(std::span(sums).first(19));  // A longer bag is summed in runs.
        const Neighbours found = Must(copy.Nearest(Rows(table, Range(6)), 5));
        note(found.ids);
        note(found.scores);
        result.push_back(static_cast<float>(Must(copy.Stats()).changed_rows));
      }
    }
  }
  EXPECT_TRUE(SameBits(results[0], results[1]));
}

GPU_TEST(TheLimitCapsTablesAndADropGivesTheMemoryBack) {
  const TestCluster cluster = MixedCluster(0, 1, "64MiB");
  const Client client = cluster.Connect();
  ASSERT_OK(client.CreateTable(Counter("a", 12 << 10, 1024)));
  EXPECT_ERROR(client.CreateTable(Counter("b", 12 << 10, 1024)), kResourceExhausted, "48 MiB",
               "16 MiB of 64 MiB free");
  ASSERT_OK(client.DropTable("a"));
  EXPECT_OK(client.CreateTable(Counter("b", 12 << 10, 1024)));
}

GPU_TEST(ATableThatTheCardCannotHoldIsRefusedAndTheShardServesOn) {
  const TestCluster cluster = MixedCluster(0, 1, "10TB");
  const Client client = cluster.Connect();
  const Table table = Must(client.CreateTable(Counter("t", 100, 4)));
  EXPECT_ERROR(client.CreateTable(Counter("huge", 1 << 30, 1024)), kResourceExhausted,
               "needs 4 TiB", "cuda:0 refused", "MiB free");
  ASSERT_OK(table.Update(Range(100), Floats(400, -1)));
  EXPECT_THAT(AllRows(table), Each(1));
}

GPU_TEST(LocalShardsShareACard) {
  for (const auto& shard :
       LocalShards({"--shards", "2", "--device", "cuda:0", "--memory-limit", "2GiB"})) {
    EXPECT_EQ(shard["device"], "cuda:0");
    EXPECT_EQ(shard["memory_limit"], int64_t{2} << 30);
  }
  size_t free = 0;
  size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  EXPECT_NEAR(LocalShards({"--shards", "1", "--device", "cuda", "--memory-limit",
                           "50%"})[0]["memory_limit"],
              total / 2.0, 1);
}

GPU_TEST(AGpuThatIsNotThereIsNamed) {
  const CommandResult result =
      RunCommand({GpuProgram("embank"), "serve", "--listen=127.0.0.1:0", "--device", "cuda:99"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("cannot use cuda:99: CUDA sees "));
}

GPU_TEST(TheExampleLearnsInDeviceMemoryThatDoesNotDependOnTheTable) {
  std::vector<std::string> memory;
  for (const char* rows : {"2100000", "6000000"}) {
    const CommandResult result =
        RunEmbank({"local", "--shards", "2", "--", GpuProgram("cuda_trainer"), rows});
    ASSERT_EQ(result.status, 0) << result.err;
    const Words lines = absl::StrSplit(result.out, '\n', absl::SkipEmpty());
    const auto loss = [&](size_t line) {
      return std::stod(lines.at(line).substr(lines.at(line).rfind(' ')));
    };
    EXPECT_NEAR(loss(0), 0.693, 0.01);  // A guess costs log(2).
    EXPECT_LT(loss(5), 0.8 * loss(0)) << result.out;
    memory.push_back(lines.back());
  }
  EXPECT_THAT(memory, Each("trainer: 1632 KiB on the GPU"));  // Three batches of rows, and a few
                                                              // numbers for each ID.
}

#ifdef EMBANK_STANDIN

GPU_TEST(LocalDealsShardsOverAListOfDevices) {
  Words devices;
  std::vector<double> gibibytes;
  for (const auto& shard : LocalShards({"--shards", "4", "--device", "cuda:1, cuda:0,cpu"})) {
    devices.push_back(shard["device"]);
    gibibytes.push_back(shard["memory_limit"].get<double>() / (1 << 30));
  }
  EXPECT_THAT(devices, testing::ElementsAre("cuda:1", "cuda:0", "cpu", "cuda:1"));
  EXPECT_NEAR(gibibytes[0], 16 * 0.45, 1e-6);
  EXPECT_NEAR(gibibytes[1], 16 * 0.9, 1e-6);
}

class Steered : public testing::Test {
 protected:
  ScratchDirectory scratch_;
  TestShard shard_{{"--device", "cuda:0"},
                   {"env", "EMBANK_STANDIN=" + scratch_.Write("gpu", ""), GpuProgram("embank")}};
  Client client_ = Must(Client::Connect({shard_.address()}));
  Table table_ = Must(client_.CreateTable(
      {.name = "t", .rows = kAnyKey, .dim = 1024, .init = Constant{0}, .optimizer = SGD{1}}));
};

TEST_F(Steered, MemoryThatAnotherProcessTookIsAnErrorThatDamagesNothing) {
  ASSERT_OK(table_.Update(Range(10), Floats(10'240, -1)));
  scratch_.Write("gpu", std::to_string(int64_t{16} << 30));
  EXPECT_ERROR(client_.CreateTable(Counter("u", 1024, 1024)), kResourceExhausted, "needs 4 MiB",
               "grow", "0 MiB of 16384 MiB free");
  const absl::Status status = table_.Update(Range(1000), Floats(1'024'000, -1));
  EXPECT_ERROR(status, kResourceExhausted, "need 3.9 MiB more", "refused 1 MiB",
               "0 MiB of 16384 MiB free");
  EXPECT_FALSE(MaybeApplied(status));
  EXPECT_THAT(Rows(table_, Range(10)), Each(1));
  scratch_.Write("gpu", "0");
  EXPECT_OK(table_.Update(Range(1000), Floats(1'024'000, -1)));
}

TEST_F(Steered, AFatalErrorLosesTheShardsRowsForGood) {
  ASSERT_OK(table_.Update({1}, Floats(1024, -1)));
  scratch_.Write("gpu", "fail");
  EXPECT_ERROR(table_.Update({1}, Floats(1024, -1)), kDataLoss, shard_.address(), "cuda:0 failed",
               "ECC");
  scratch_.Write("gpu", "");
  Floats row(1024);
  EXPECT_ERROR(table_.Lookup({1}, absl::MakeSpan(row)), kDataLoss, "lost its rows");
  EXPECT_ERROR(client_.CreateTable(Counter("u", 1, 1)), kDataLoss, "lost its rows");
  const ShardStatus status = Must(GetClusterStatus({shard_.address()})).shards[0];
  EXPECT_EQ(status.state, ShardState::kLost);
  EXPECT_THAT(status.problem, HasSubstr("ECC"));
}

TEST_F(Steered, AFatalErrorInAnAllocationIsNotTakenForAFullGpu) {
  scratch_.Write("gpu", "fail");
  EXPECT_ERROR(table_.Update({1}, Floats(1024, -1)), kDataLoss, "ECC");
}

TEST_F(Steered, ALookupDuringWhichTheGpuFailsGivesNoRows) {
  scratch_.Write("gpu", "fail");
  Floats row(1024);
  EXPECT_ERROR(table_.Lookup({1}, absl::MakeSpan(row)), kDataLoss, "cuda:0 failed");
}

#endif

}  // namespace
}  // namespace embank::test
