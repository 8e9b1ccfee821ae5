// Real shard processes on loopback, and shorthand for calling them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <embank/client.h>

#include "cli/launcher/process.h"
#include "common/transport/transport.h"
#include "tests/support/matchers.h"

namespace embank::test {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;
using Words = std::vector<std::string>;

// The path of a program that is built beside the running test.
std::string Program(const std::string& name);

// For a test that makes calls itself: gRPC, without TLS or a token.
wire::SharedNetwork PlainNetwork();

inline constexpr std::array kEveryTransport = {Transport::kAuto, Transport::kTcp, Transport::kGrpc};

// What Client::transports calls it, for a shard on this host.
std::string NameOf(Transport transport);

// Holds a port on which nothing listens, so that no other test's shard can be given it meanwhile.
class ReservedPort {
 public:
  ReservedPort();
  ~ReservedPort();
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;

  int socket() const { return socket_; }
  int port() const { return port_; }
  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

 private:
  int socket_;
  int port_ = 0;
};

// One `embank serve`. If it is running at the end, it must then stop cleanly: that is how a crash
// or a sanitizer's report in a shard fails the test.
class TestShard {
 public:
  // `launcher` is the command that "serve" follows.
  explicit TestShard(Words flags = {}, Words launcher = {Program("embank")});
  ~TestShard();

  std::string address() const { return port_.address(); }
  int port() const { return port_.port(); }

  void Kill();
  void Stop();   // By SIGTERM, after which it must exit cleanly.
  void Start();  // On the same port; blank, unless it has a --data-dir.
  void Freeze();
  void Thaw();

  pid_t pid() const { return process_->pid(); }
  int64_t ResidentBytes() const;

 private:
  const Words flags_;
  const Words launcher_;
  const ReservedPort port_;
  std::optional<Process> process_;
};

class TestCluster {
 public:
  explicit TestCluster(int shards, const Words& flags = {});

  // Before the first Connect.
  TestShard& Add(Words flags, Words launcher) {
    return shards_.emplace_back(std::move(flags), std::move(launcher));
  }

  TestShard& operator[](size_t index) { return shards_[index]; }
  Words addresses() const;
  Client Connect(const ClientOptions& options = {}) const;

  // The index of the shard that coordinates, once the cluster has formed.
  size_t CoordinatorIndex() const;

  // Each shard's memory_used.
  std::vector<int64_t> MemoryUsed() const;

 private:
  std::deque<TestShard> shards_;
};

// Rows start at 0 and SGD has a rate of 1, so a row is minus the sum of its gradients.
TableSpec Counter(const std::string& name, int64_t rows, int64_t dim);

Ids Range(int64_t count);
Floats Rows(const Table& table, const Ids& ids);
Floats AllRows(const Table& table);

// Whether `condition` comes true within ten seconds.
bool Eventually(const std::function<bool()>& condition);

struct CommandResult {
  int status = 0;
  std::string out;
  std::string err;
};

CommandResult RunCommand(const Words& command);
CommandResult RunEmbank(Words arguments);

}  // namespace embank::test
