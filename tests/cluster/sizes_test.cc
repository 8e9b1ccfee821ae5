// `embank devices` and `embank plan`, and whether the plan comes true.
#include <absl/strings/str_cat.h>
#include <embank/plan.h>
#include <nlohmann/json.hpp>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

// With the GPUs of tests/standin/nvml.cc. `visible` is CUDA_VISIBLE_DEVICES, unless it is null.
json Report(const char* visible, const Words& arguments) {
  Words command = {"env",
                   "-u",
                   "CUDA_VISIBLE_DEVICES",
                   "-u",
                   "CUDA_DEVICE_ORDER",
                   std::string("LD_LIBRARY_PATH=") + EMBANK_STANDIN_NVML};
  if (visible != nullptr) command.push_back(std::string("CUDA_VISIBLE_DEVICES=") + visible);
  command.push_back(Program("embank"));
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.emplace_back("--json");
  const CommandResult result = RunCommand(command);
  EXPECT_EQ(result.status, 0) << result.err;
  return json::parse(result.out);
}

TEST(Devices, ReportsEachGpusMemoryAndTheHosts) {
  const json report = Report(nullptr, {"devices"});
  EXPECT_EQ(report["gpus"][0], json({{"device", "cuda:0"},
                                     {"name", "Big"},
                                     {"uuid", "GPU-aaaa-1"},
                                     {"total", 81920 * kMiB},
                                     {"reserved", 512 * kMiB},
                                     {"used", 1408 * kMiB},
                                     {"free", 80000 * kMiB}}));
  EXPECT_EQ(report["gpus"][2]["reserved"], nullptr);
  EXPECT_EQ(report["gpus"][2]["used"], 384 * kMiB);
  EXPECT_THAT(report["notes"].dump(),
              testing::AllOf(HasSubstr("driver reserves"), HasSubstr("PCI_BUS_ID")));
  EXPECT_EQ(report["host"]["total"], sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

TEST(Devices, HonoursCudaVisibleDevices) {
  const auto visible = [](const char* variable) {
    std::string numbers;
    const json report = Report(variable, {"devices"});
    for (const json& gpu : report["gpus"]) {
      EXPECT_EQ(gpu["device"], absl::StrCat("cuda:", numbers.size()));
      numbers += gpu["uuid"].get<std::string>().back();
    }
    return numbers;
  };
  EXPECT_EQ(visible("2, 0"), "31");
  EXPECT_EQ(visible("GPU-aab,GPU-cccc-3"), "23");
  EXPECT_EQ(visible("1,7,0"), "2");
  for (const char* none : {"", "-1", "GPU-aa", "0,0", "NoDevFiles", "MIG-1"})
    EXPECT_EQ(visible(none), "") << none;
}

TEST(Plan, GivesTheBytesTheShardsAndTheBatch) {
  json plan = Report("1", {"plan", "--rows", "1B", "--dim", "20", "--shard-memory", "42GB",
                           "--trainer-memory", "cuda:0", "--ids-per-sample", "10",
                           "--model-bytes-per-sample", "736", "--model-bytes", "200MiB"});
  EXPECT_THAT(plan["notes"].dump(), HasSubstr("cannot know"));
  plan.erase("notes");
  EXPECT_EQ(
      plan,
      json({{"table_bytes", 160'000'000'000},
            {"shards", 4},
            {"shards_with_a_spare", nullptr},
            {"row_bytes", 160},
            {"bfloat16",
             {{"table_bytes", 120'000'000'000}, {"shards", 3}, {"saved_bytes", 40'000'000'000}}},
            {"row_wise_adagrad",
             {{"table_bytes", 84'000'000'000}, {"shards", 2}, {"saved_bytes", 76'000'000'000}}},
            {"bytes_per_sample", 4096},
            {"max_batch", 800 * 256}}));
  // 3 shards would hold 40 GB on average, but the one with 86 of the 256 partitions needs 40.3.
  EXPECT_EQ(Report("", {"plan", "--rows", "1B", "--dim", "20", "--dtype", "bfloat16",
                        "--shard-memory", "40.1GB"})["shards"],
            4);
  EXPECT_EQ(Report("", {"plan", "--rows", "1B", "--dim", "20", "--shard-memory", "1MB"})["shards"],
            nullptr);
}

TEST(Plan, ItsShardsHoldTheTableAndOneFewerDoNot) {
  for (const int64_t rows : {77, 1000, 30'011}) {
    const TableSpec spec{.name = "t", .rows = rows, .dim = 3, .optimizer = SparseAdam{}};
    const int64_t limit = rows * 36 / 3;
    const auto shards =
        static_cast<int>(Must(PlanTable(spec, {.shard_memory = limit})).size.shards.value_or(0));
    ASSERT_GE(shards, 3);
    const Words flags = {"--memory-limit", absl::StrCat(limit)};
    EXPECT_OK(TestCluster(shards, flags).Connect().CreateTable(spec));
    EXPECT_ERROR(TestCluster(shards - 1, flags).Connect().CreateTable(spec), kResourceExhausted,
                 absl::StrCat("use ", shards, " shards"));
  }
}

TEST(Plan, IsWithinATenthOfAShardsResidentMemory) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
  for (const int64_t dim : {1, 20, 128}) {
    for (const bool grow : {false, true}) {
      TestCluster cluster(1);
      const Client client = cluster.Connect();
      const int64_t before = cluster[0].ResidentBytes();
      const TableSpec spec{
          .name = "t", .rows = 200'000'000 / (8 * dim + 25), .dim = dim, .grow = grow};
      const Table table = Must(client.CreateTable(spec));
      Ids ids = Range(2048);
      const Floats gradients(ids.size() * dim);
      for (; ids.back() < spec.rows;
           std::for_each(ids.begin(), ids.end(), [](int64_t& id) { id += 2048; })) {
        ASSERT_OK(table.Update(ids, gradients));
      }
      const double planned = Must(PlanTable(spec)).size.table_bytes;
      EXPECT_NEAR(cluster[0].ResidentBytes() - before, planned, planned / 10)
          << dim << (grow ? ", growing" : "");
      RecordProperty(
          absl::StrCat("measured_over_planned_", dim, grow ? "_growing" : ""),
          absl::StrCat(static_cast<double>(cluster[0].ResidentBytes() - before) / planned));
    }
  }
}

}  // namespace
}  // namespace embank::test
