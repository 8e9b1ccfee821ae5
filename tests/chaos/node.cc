#include "tests/chaos/node.h"

#include <csignal>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/base/text.h"
#include "tests/chaos/require.h"

namespace embank::test {

Node::Node(const Flags& flags, const std::string& host, bool proxied, const Words& more) {
  const std::pair<std::string, std::string> place = absl::StrSplit(host, '=');
  const std::string listen = host.empty() ? port_.address() : place.second + ":7070";
  if (proxied) proxy_.emplace(port_.port());
  address_ = proxy_ ? proxy_->address() : listen;
  if (!host.empty()) command_ = {"ip", "netns", "exec", place.first};
  command_.insert(command_.end(), {flags.shard, "serve", "--listen", listen, "--insecure",
                                   "--data-dir", data_.path(), "--memory-limit", "2GB",
                                   "--partitions", absl::StrCat(flags.partitions)});
  command_.insert(command_.end(), more.begin(), more.end());
  if (flags.verbose == 0) command_.emplace_back("--quiet");
  Start();
}

void Node::Freeze() { process_->Signal(SIGSTOP); }

void Node::Kill() {
  CheckIsAlive();
  process_->Signal(SIGKILL);
  process_->Wait(kPatience);
  process_.reset();
}

void Node::Stop() {
  AskToStop();
  AwaitStop();
}

void Node::AskToStop() { process_->Signal(SIGTERM); }

void Node::AwaitStop() {
  const std::optional<int> status = process_->Wait(kPatience / 2);
  if (status != 0) {
    throw std::runtime_error(absl::StrCat(
        "shard ", address_, status ? absl::StrCat(" exited with ", *status) : " did not stop"));
  }
  process_.reset();
}

void Node::Heal() {
  if (!process_) Start();
  CheckIsAlive();
  process_->Signal(SIGCONT);
  if (proxy_) proxy_->Lose(0, LossyProxy::Loss::kReset);
}

void Node::Start() {
  process_ = Must(Process::Start(command_, {.pipe_stdout = true}));
  Require(About("starting shard " + address_, process_->ReadLine(kPatience).status()));
}

void Node::CheckIsAlive() {
  if (const std::optional<int> status = process_->Wait(absl::ZeroDuration()))
    throw std::runtime_error(absl::StrCat("shard ", address_, " died with ", *status));
}

}  // namespace embank::test
