// The `embank` command.
#include <csignal>
#include <fstream>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "common/rows/simd.h"
#include "server/storage/host_memory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

void ExpectFailure(const Words& arguments, int status, const std::string& phrase) {
  const CommandResult result = RunEmbank(arguments);
  EXPECT_EQ(result.status, status) << absl::StrJoin(arguments, " ");
  EXPECT_THAT(result.err, HasSubstr(phrase));
}

json Status(const std::string& cluster) {
  const CommandResult result = RunEmbank({"status", "--json", "--cluster", cluster});
  EXPECT_EQ(result.status, 0) << result.err;
  return json::parse(result.out);
}

Words States(const json& status) {
  Words states;
  for (const json& shard : status["shards"]) states.push_back(shard["state"]);
  return states;
}

bool IsRunning(int pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat);
  return !stat.empty() && stat.find(") Z ") == std::string::npos;
}

TEST(Usage, MistakesExitWith2AndNameTheCause) {
  ExpectFailure({}, 2, "Run one shard");
  ExpectFailure({"frobnicate"}, 2, "frobnicate");
  ExpectFailure({"serve", "--listen", "7070"}, 2, "--listen: address \"7070\" has no port");
  ExpectFailure({"serve", "--memory-limit", "lots"}, 2, "\"lots\" is not a size");
  ExpectFailure({"serve", "--partitions", "100"}, 2, "power of two");
  ExpectFailure({"serve", "--device", "tpu"}, 2, "\"tpu\"");
  ExpectFailure({"serve", "--simd", "mmx"}, 2, "\"mmx\"");
  ExpectFailure({"local"}, 2, "--shards");
  ExpectFailure({"local", "--shards", "0"}, 2, "--shards");
  ExpectFailure({"local", "--shards", "3", "--partitions", "2"}, 2, "cannot share");
  ExpectFailure({"local", "--shards", "1", "./train"}, 2, "after `--`");
  ExpectFailure({"status"}, 2, "EMBANK_CLUSTER");
  ExpectFailure({"status", "--cluster", "localhost:1", "--timeout", "nan"}, 2, "--timeout");
  ExpectFailure({"serve", "--device", "cuda:-1"}, 2, "not a device");
  ExpectFailure({"local", "--shards", "1", "--device", "cpu,"}, 2, "not a device");
  ExpectFailure({"status", "--cluster", "localhost:1", "--watch", "--interval", "0"}, 2,
                "--interval");
  ExpectFailure({"plan", "--dim", "4"}, 2, "--rows");
  ExpectFailure({"plan", "--rows", "1", "--dim", "4", "--optimizer", "lion"}, 2, "\"lion\"");
  ExpectFailure({"plan", "--rows", "1", "--dim", "4", "--ids-per-sample", "2"}, 2,
                "--trainer-memory");
  ExpectFailure({"bench", "--rows", "1.5"}, 2, "not a count");
  ExpectFailure({"inspect"}, 2, "DIR");
  for (const char* list : {"", "a,", "a=", "=b", "a=b=c", "a\\"})
    ExpectFailure({"restore", "nowhere", "--tables", list}, 2, "--tables");
}

// No cluster is named, so these are refused before anything connects.
TEST(Usage, EveryPathRefusesAUrlWithoutRepeatingIt) {
  const std::vector<Words> commands = {{"save"},
                                       {"restore"},
                                       {"inspect"},
                                       {"import", "--table", "t"},
                                       {"export", "--table", "t"},
                                       {"save", "folder", "--extra"},
                                       {"restore", "folder", "--extra"},
                                       {"import", "a.txt", "--table", "t", "--words"},
                                       {"export", "a.txt", "--table", "t", "--words"},
                                       {"status", "--token-file"},
                                       {"status", "--tls-ca"},
                                       {"serve", "--checkpoint"},
                                       {"serve", "--data-dir"},
                                       {"local", "--shards", "1", "--checkpoint"}};
  for (const char* url : {"s3://s3cret/a.npy", "s3:/s3cret/a.npy", "zip::gs://s3cret/a.npy"}) {
    for (Words words : commands) {
      words.emplace_back(url);
      const CommandResult result = RunEmbank(words);
      EXPECT_EQ(result.status, 2) << absl::StrJoin(words, " ");
      EXPECT_THAT(result.err,
                  testing::AllOf(HasSubstr("not a URL"), testing::Not(HasSubstr("s3cret"))));
    }
  }
  ExpectFailure({"save", "s3://bucket/run"}, 2, "Python");
}

TEST(Usage, EveryHelpHasAnExample) {
  for (const char* command :
       {"--help", "serve", "local", "status", "save", "restore", "inspect", "import", "export",
        "devices", "plan", "bench", "shards", "shards add", "shards remove"}) {
    const CommandResult result = RunEmbank(absl::StrSplit(command + std::string(" --help"), ' '));
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.out, HasSubstr("Example:\n  embank "));
  }
}

TEST(Serve, BeyondLoopbackNeedsInsecure) {
  // The port is taken, so that even with the flag nothing ever listens beyond loopback.
  const TestShard taken;
  const std::string port = std::to_string(taken.port());
  ExpectFailure({"serve", "--listen", "0.0.0.0:" + port}, 2, "--insecure");
  ExpectFailure({"serve", "--listen", "[::]:" + port}, 2, "--insecure");
  ExpectFailure({"serve", "--listen", "0.0.0.0:" + port, "--insecure"}, 1, "already in use");
}

TEST(Serve, ASecondServerOnAUsedPortFails) {
  const TestShard first;
  ExpectFailure({"serve", "--listen", first.address()}, 1,
                "cannot listen on " + first.address() + ": Address already in use");
  ExpectFailure({"serve", "--listen", "localhost:" + std::to_string(first.port())}, 1, "in use");
  EXPECT_OK(Client::Connect({first.address()}));
}

TEST(Serve, UsesTheSimdTargetItIsGiven) {
  for (const std::string& target : SimdTargets()) {
    const TestShard shard({"--simd", target});
    EXPECT_EQ(Status(shard.address())["shards"][0]["simd"], target);
  }
}

TEST(Status, DoesNotFormACluster) {
  const TestCluster cluster(2);
  for (int i = 0; i < 2; ++i) {
    const json status = Status(absl::StrJoin(cluster.addresses(), " , "));
    EXPECT_THAT(States(status), ElementsAre("blank", "blank"));
    EXPECT_EQ(status["tables"], json::array());
    EXPECT_EQ(status["unfinished"], json::array());
  }
}

TEST(Status, ShowsTheWholeClusterFromOneMember) {
  TestCluster cluster(2, {"--memory-limit", "1.5GiB"});
  const std::string name = "a \"b\" \\ 表";
  const Table table = Must(cluster.Connect().CreateTable(Counter(name, 512, 3)));
  ASSERT_OK(table.Update({}, {}));
  const json status = Status(cluster[1].address());
  EXPECT_EQ(status["replicas"], 1);
  EXPECT_NE(status["shards"][0]["coordinator"], status["shards"][1]["coordinator"]);
  for (size_t i = 0; i < 2; ++i) {
    json shard = status["shards"][i];
    shard.erase("simd");
    shard.erase("coordinator");
    EXPECT_EQ(
        shard,
        json({{"address", cluster[i].address()},
              {"state", "ready"},
              {"device", "cpu"},
              {"partitions", 128},
              {"backups", 0},
              {"zone", nullptr},
              {"missing", false},
              {"memory_used", 256 * 3 * 4},
              {"memory_limit", 3 << 29},
              {"waiting_bytes", 0},
              {"tables", {{{"name", name}, {"stored_rows", 256}, {"memory_used", 256 * 3 * 4}}}},
              {"problem", nullptr}}));
  }
  EXPECT_EQ(status["tables"], json::array({{{"name", name},
                                            {"rows", 512},
                                            {"dim", 3},
                                            {"stored_rows", 512},
                                            {"step", 1},
                                            {"max_rows", nullptr},
                                            {"removed_rows", 0},
                                            {"memory_used", 512 * 3 * 4},
                                            {"grow", false},
                                            {"dtype", "float32"},
                                            {"optimizer", "SGD(lr=1)"}}}));
  EXPECT_THAT(RunEmbank({"status", "--cluster", cluster[0].address()}).out,
              testing::AllOf(HasSubstr("3 KiB of 1.5 GiB"), HasSubstr(name)));
}

TEST(Status, WorksOnABrokenCluster) {
  TestCluster cluster(3);
  ASSERT_OK(cluster.Connect().CreateTable(Counter("t", 256, 1)));
  cluster[0].Kill();
  cluster[1].Kill();
  cluster[1].Start();
  const json status = Status(cluster[2].address());
  EXPECT_THAT(States(status), ElementsAre("unreachable", "lost", "ready"));
  EXPECT_EQ(status["tables"][0]["stored_rows"], 85);
  ExpectFailure({"status", "--cluster", cluster[2].address(), "--wait", "--timeout", "1"}, 1,
                "not every shard is ready");
  ExpectFailure({"status", "--cluster", cluster[0].address()}, 1, "no shard answered");
}

TEST(Status, WatchKeepsReportingUntilInterrupted) {
  const TestShard shard;
  Process watch = Must(Process::Start({Program("embank"), "status", "--watch", "--interval=0.05",
                                       "--json", "--cluster", shard.address()},
                                      {.pipe_stdout = true}));
  const auto tables = [&] {
    return json::parse(Must(watch.ReadLine(absl::Seconds(30))))["tables"].size();
  };
  EXPECT_EQ(tables(), 0);
  ASSERT_OK(Must(Client::Connect({shard.address()})).CreateTable(Counter("t", 1, 1)));
  EXPECT_TRUE(Eventually([&] { return tables() == 1; }));
  watch.Signal(SIGINT);
  EXPECT_EQ(watch.Wait(absl::Seconds(30)), 0);
}

TEST(Serve, AskedForAGpuWhereNoneIsVisibleSaysWhy) {
  const CommandResult result = RunCommand({"env", "CUDA_VISIBLE_DEVICES=", Program("embank"),
                                           "serve", "--listen=127.0.0.1:0", "--device=cuda:0"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err,
              testing::ContainsRegex(
                  "cannot use cuda:0: .*(without CUDA|no NVIDIA driver|CUDA sees 0 GPUs|upgrade)"));
}

TEST(Status, WaitsForAShardThatStartsLate) {
  TestShard shard;
  shard.Kill();
  Process waiting =
      Must(Process::Start({Program("embank"), "status", "--wait", "--cluster", shard.address()},
                          {.pipe_stdout = true}));
  EXPECT_EQ(waiting.Wait(absl::Milliseconds(500)), std::nullopt);
  shard.Start();
  EXPECT_EQ(waiting.Wait(absl::Seconds(30)), 0);
}

TEST(Local, RunsTheCommandOnAClusterThatSharesTheMachinesMemory) {
  const CommandResult result =
      RunEmbank({"local", "--shards", "3", "--", Program("embank"), "status", "--json"});
  ASSERT_EQ(result.status, 0) << result.err;
  const json status = json::parse(result.out);
  EXPECT_THAT(States(status), ElementsAre("ready", "ready", "ready"));
  EXPECT_LT(3 * status["shards"][0]["memory_limit"].get<int64_t>(), Must(ReadHostMemory()).total);
}

TEST(Local, PassesArgumentsAndTheExitStatusOnUnchanged) {
  const CommandResult result =
      RunEmbank({"local", "--shards", "1", "--", "sh", "-c", R"(printf '%s|' "$@"; exit 7)", "sh",
                 "[a,b]", "", "--", "--help"});
  EXPECT_EQ(result.status, 7);
  EXPECT_EQ(result.out, "[a,b]||--|--help|");
  ExpectFailure({"local", "--shards", "1", "--", "no such program"}, 1,
                "cannot run \"no such program\"");
}

TEST(Local, ShardsEndWithItEvenAfterSigkill) {
  for (const int signal : {SIGTERM, SIGINT, SIGKILL}) {
    Process local = Must(Process::Start({Program("embank"), "local", "--shards", "2", "--json"},
                                        {.pipe_stdout = true}));
    const json started = json::parse(Must(local.ReadLine(absl::Seconds(60))));
    EXPECT_EQ(Must(Client::Connect({started["addresses"][1].get<std::string>()})).addresses(),
              started["addresses"].get<Words>());
    ASSERT_TRUE(IsRunning(started["pids"][0]));
    local.Signal(signal);
    EXPECT_EQ(local.Wait(absl::Seconds(30)), signal == SIGKILL ? 128 + SIGKILL : 0);
    for (const int pid : started["pids"]) EXPECT_TRUE(Eventually([&] { return !IsRunning(pid); }));
  }
}

TEST(Bench, ReportsEachOperationAndLeavesTheClusterAsItWas) {
  TestCluster cluster(2);
  const CommandResult result =
      RunEmbank({"bench", "--cluster", absl::StrJoin(cluster.addresses(), ","), "--rows", "10k",
                 "--batch", "1e2", "--steps", "5", "--json"});
  ASSERT_EQ(result.status, 0) << result.err;
  Words figures;
  for (absl::string_view line : absl::StrSplit(result.out, '\n', absl::SkipEmpty())) {
    const json figure = json::parse(line);
    EXPECT_GT(figure["ms"], 0);
    figures.push_back(figure["op"].get<std::string>() + " " + figure["ids"].get<std::string>());
  }
  EXPECT_THAT(figures, ElementsAre("lookup uniform", "lookup zipf", "step uniform", "step zipf"));
  EXPECT_THAT(cluster.MemoryUsed(), ElementsAre(0, 0));
}

TEST(Bench, DropsItsTableWhenInterrupted) {
  TestCluster cluster(1);
  Process bench =
      Must(Process::Start({Program("embank"), "bench", "--cluster", cluster[0].address(), "--rows",
                           "1k", "--batch", "1", "--steps", "100k"},
                          {}));
  ASSERT_TRUE(Eventually([&] { return cluster.MemoryUsed()[0] > 0; }));
  bench.Signal(SIGINT);
  EXPECT_EQ(bench.Wait(absl::Seconds(30)), 1);
  EXPECT_THAT(cluster.MemoryUsed(), ElementsAre(0));
}

}  // namespace
}  // namespace embank::test
