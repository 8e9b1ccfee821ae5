#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tests/chaos/flags.h"
#include "tests/support/lossy_proxy.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {

// A shard with a data directory. It dies with the thread that started it. Failures throw.
class Node {
 public:
  // `host` is one of the flags' hosts, and `more` are further flags for the shard.
  Node(const Flags& flags, const std::string& host, bool proxied, const Words& more = {});

  const std::string& address() const { return address_; }
  const std::filesystem::path& data_directory() const { return data_.path(); }
  std::optional<LossyProxy>& proxy() { return proxy_; }

  void Freeze();
  void Kill();

  // By SIGTERM, after which it must exit cleanly.
  void Stop();
  // The same in two halves, for stopping several together.
  void AskToStop();
  void AwaitStop();

  // Starts or thaws it, at the same address, and ends its proxy's losses.
  void Heal();

 private:
  void Start();
  void CheckIsAlive();

  const ScratchDirectory data_;
  const ReservedPort port_;
  std::optional<LossyProxy> proxy_;
  std::string address_;
  Words command_;
  std::optional<Process> process_;
};

}  // namespace embank::test
