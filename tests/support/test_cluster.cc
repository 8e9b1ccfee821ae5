#include "tests/support/test_cluster.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/cluster_status.h>

#include "client/routing/cluster.h"
#include "client/routing/join.h"
#include "common/net/network.h"
#include "common/threads/retry.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {

std::string Program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

wire::SharedNetwork PlainNetwork() {
  return wire::MakeNetwork(std::make_shared<wire::Security>(), wire::Transports::kGrpc);
}

std::string NameOf(Transport transport) {
  if (transport == Transport::kAuto) return "shm";
  return transport == Transport::kTcp ? "tcp" : "grpc";
}

// With SO_REUSEADDR, which a shard also sets, a port can be bound twice while only one side
// listens.
ReservedPort::ReservedPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof(address);
  const int on = 1;
  if (bind(socket_, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot reserve a port");
  }
  port_ = ntohs(address.sin_port);
}

ReservedPort::~ReservedPort() { close(socket_); }

TestShard::TestShard(Words flags, Words launcher)
    : flags_(std::move(flags)), launcher_(std::move(launcher)) {
  Start();
}

TestShard::~TestShard() {
  if (process_) Stop();
}

void TestShard::Stop() {
  process_->Signal(SIGCONT);
  process_->Signal(SIGTERM);
  EXPECT_EQ(process_->Wait(absl::Seconds(30)), 0) << "shard " << address();
  process_.reset();
}

void TestShard::Kill() { process_.reset(); }

void TestShard::Start() {
  Words command = launcher_;
  command.insert(command.end(), {"serve", "--quiet", "--listen", address()});
  command.insert(command.end(), flags_.begin(), flags_.end());
  process_ = Must(Process::Start(command, {.pipe_stdout = true}));
  EXPECT_EQ(Must(process_->ReadLine(absl::Seconds(60))), "listening on " + address());
}

void TestShard::Freeze() {
  process_->Signal(SIGSTOP);
  siginfo_t stopped{};
  waitid(P_PID, process_->pid(), &stopped, WSTOPPED);
}

void TestShard::Thaw() { process_->Signal(SIGCONT); }

int64_t TestShard::ResidentBytes() const {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(absl::StrCat("/proc/", process_->pid(), "/statm")) >> mapped_pages >>
      resident_pages;
  return resident_pages * getpagesize();
}

TestCluster::TestCluster(int shards, const Words& flags) {
  for (int i = 0; i < shards; ++i) shards_.emplace_back(flags);
}

Words TestCluster::addresses() const {
  Words addresses;
  for (const TestShard& shard : shards_) addresses.push_back(shard.address());
  return addresses;
}

Client TestCluster::Connect(const ClientOptions& options) const {
  return Must(Client::Connect(addresses(), options));
}

size_t TestCluster::CoordinatorIndex() const {
  return Must(internal::JoinCluster(addresses(), PlainNetwork(), absl::Seconds(30)))
      .layout.coordinator;
}

std::vector<int64_t> TestCluster::MemoryUsed() const {
  std::vector<int64_t> used;
  const ClusterStatus status = Must(GetClusterStatus(addresses()));
  for (const ShardStatus& shard : status.shards) used.push_back(shard.memory_used);
  return used;
}

TableSpec Counter(const std::string& name, int64_t rows, int64_t dim) {
  return {.name = name, .rows = rows, .dim = dim, .init = Constant{0}, .optimizer = SGD{.lr = 1}};
}

Ids Range(int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

Floats Rows(const Table& table, const Ids& ids) {
  Floats rows(ids.size() * table.dim(), -12345);
  EXPECT_OK(table.Lookup(ids, absl::MakeSpan(rows)));
  return rows;
}

Floats AllRows(const Table& table) { return Rows(table, Range(table.rows())); }

bool Eventually(const std::function<bool()>& condition) {
  Retry retry({absl::Milliseconds(20)}, absl::Seconds(10));
  do {
    if (condition()) return true;
  } while (retry.Pause());
  return false;
}

CommandResult RunCommand(const Words& command) {
  const ScratchDirectory scratch;
  Words redirected = {"sh", "-c", R"(exec "$@" >"$0/out" 2>"$0/err")", scratch.path()};
  redirected.insert(redirected.end(), command.begin(), command.end());
  const std::optional<int> status = Must(Process::Start(redirected, {})).Wait(absl::Minutes(5));
  const auto read = [&](const char* name) {
    std::ostringstream text;
    text << std::ifstream(scratch.path() / name).rdbuf();
    return text.str();
  };
  return {status.value_or(-1), read("out"), read("err")};
}

CommandResult RunEmbank(Words arguments) {
  arguments.insert(arguments.begin(), {"env", "-u", "EMBANK_CLUSTER", Program("embank")});
  return RunCommand(arguments);
}

}  // namespace embank::test
