#include "tests/core/fake_network.h"

#include <deque>
#include <future>
#include <optional>
#include <utility>

#include <embank/limits.h>
#include <spdlog/spdlog.h>

#include "client/connection/connection.h"
#include "common/base/address.h"
#include "server/coordinator/coordinator.h"
#include "server/roles/training.h"
#include "server/rpc/remote_peers.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

constexpr TransportTraits kFake{.label = "fake",
                                .name = "a fake transport",
                                .needs_admission = false,
                                .carries_every_method = true};

// As over a socket, the receiver has bytes of its own.
wire::Message CopyOf(const wire::Message& message) {
  auto bytes = std::make_shared<std::vector<std::byte>>();
  for (const wire::Bytes part : message.fragments)
    bytes->insert(bytes->end(), part.begin(), part.end());
  return {{*bytes}, bytes};
}

class FakeCall final : public IncomingCall {
 public:
  FakeCall(Dispatcher& dispatcher, wire::Message request)
      : IncomingCall(dispatcher, kFake), request_(std::move(request)) {}

  absl::StatusOr<wire::Message> Run(const char* method) {
    std::future<absl::StatusOr<wire::Message>> answered = reply_.get_future();
    Begin({method, Rights::kAll});
    absl::StatusOr<wire::Message> reply = answered.get();
    End();
    return reply;
  }

 private:
  void ReadRequest() override { Dispatch(Request{std::move(request_)}); }
  absl::Status SendReply(const wire::Message& reply) override {
    std::exchange(reply_, {}).set_value(CopyOf(reply));
    return absl::OkStatus();
  }
  void SendError(const absl::Status& error) override { std::exchange(reply_, {}).set_value(error); }

  wire::Message request_;
  std::promise<absl::StatusOr<wire::Message>> reply_;
};

// It outlives its inbox, for the sake of answers that come late.
class Mailbox {
 public:
  void Put(wire::Arrival arrival) {
    MutexLock lock(mutex_);
    arrivals_.push_back(std::move(arrival));
    filled_.NotifyOne();
  }

  std::optional<wire::Arrival> Take(Deadline until) {
    MutexLock lock(mutex_);
    if (arrivals_.empty()) filled_.WaitUntil(mutex_, until);
    if (arrivals_.empty()) return std::nullopt;
    wire::Arrival first = std::move(arrivals_.front());
    arrivals_.pop_front();
    return first;
  }

 private:
  Mutex mutex_;
  CondVar filled_;
  std::deque<wire::Arrival> arrivals_ ABSL_GUARDED_BY(mutex_);
};

class FakeInbox : public wire::Inbox {
 public:
  std::shared_ptr<Mailbox> ExpectOne() {
    ++expected_;
    return mailbox_;
  }

  bool expects_any() const override { return expected_ > 0; }

  std::optional<wire::Arrival> Next(Deadline until) override {
    std::optional<wire::Arrival> arrival = mailbox_->Take(until);
    if (arrival) --expected_;
    return arrival;
  }

 private:
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  int expected_ = 0;
};

// A second kind, so that the wait loop has two inboxes, as it does on the real network.
class FakeShortcutInbox : public FakeInbox {};

}  // namespace

struct FakeNetwork::Host {
  Host(wire::SharedNetwork network, const Committer::Approver& approver)
      : peers(std::move(network)),
        shard({.memory_limit = 1 << 28,
               .available_memory = [] { return 1 << 30; },
               .wanted_partitions = 32,
               .peers = &peers,
               .approver = approver}) {}

  RemotePeers peers;
  Shard shard;
  Coordinator coordinator{shard, peers, {}};
  Training role{shard, coordinator};
  Metrics metrics{"1"};
  Dispatcher dispatcher{{shard, coordinator, role}, Guard({}), metrics, kMaxRequestBytes};
};

// A link has no state, so it serves as its own channel.
class FakeNetwork::Link : public wire::Transport,
                          public wire::Channel,
                          public std::enable_shared_from_this<Link> {
 public:
  Link(FakeNetwork& network, const std::string& address, bool is_shortcut)
      : network_(network), shard_(ParseHostPort(address)->port - 1), is_shortcut_(is_shortcut) {}

  const char* name() const override { return kFake.label; }
  std::shared_ptr<Channel> Open() override { return shared_from_this(); }
  bool Send(const wire::Attempt& attempt, wire::Inboxes& inboxes) override {
    return network_.Send(attempt, shard_, is_shortcut_, inboxes);
  }

 private:
  FakeNetwork& network_;
  const size_t shard_;
  const bool is_shortcut_;
};

class FakeNetwork::Dialer : public wire::Network {
 public:
  explicit Dialer(FakeNetwork& network) : network_(network) {}

  std::shared_ptr<wire::Transport> Dial(const std::string& address) const override {
    return std::make_shared<Link>(network_, address, false);
  }
  std::shared_ptr<wire::Transport> DialShortcut(const std::string& address,
                                                uint64_t /*instance*/) const override {
    return std::make_shared<Link>(network_, address, true);
  }

 private:
  FakeNetwork& network_;
};

FakeNetwork::FakeNetwork(size_t shards, const Committer::Approver& approver)
    : dialer_(std::make_shared<Dialer>(*this)) {
  spdlog::set_level(spdlog::level::off);
  for (size_t i = 0; i < shards; ++i) hosts_.push_back(std::make_unique<Host>(dialer_, approver));
}

FakeNetwork::~FakeNetwork() {
  MutexLock lock(mutex_);
  closing_ = true;
  std::vector<std::jthread> deliveries = std::move(deliveries_);
  lock.Unlock();
  deliveries.clear();
  hosts_.clear();
}

Client FakeNetwork::Connect(size_t shards, absl::Duration timeout) {
  std::vector<std::string> addresses;
  for (size_t shard = 0; shard < shards; ++shard) addresses.push_back(AddressOf(shard));
  return internal::ClientAccess::Make(
      Must(internal::Connection::Open(addresses, {.timeout = timeout}, dialer_)));
}

void FakeNetwork::SetFates(Fates fates) {
  MutexLock lock(mutex_);
  fates_ = std::move(fates);
}

bool FakeNetwork::Send(const wire::Attempt& attempt, size_t shard, bool on_shortcut,
                       wire::Inboxes& inboxes) {
  MutexLock lock(mutex_);
  if (closing_) return false;
  const Fate fate = fates_ ? fates_({attempt.method, shard, on_shortcut}) : Fate::kAnswered;
  FakeInbox& inbox = on_shortcut ? inboxes.Of<FakeShortcutInbox>() : inboxes.Of<FakeInbox>();
  deliveries_.emplace_back([fate, &dispatcher = hosts_[shard]->dispatcher, call = attempt.call,
                            method = attempt.method, request = CopyOf(attempt.request),
                            mailbox = inbox.ExpectOne()]() mutable {
    if (fate == Fate::kRequestLost) return;
    absl::StatusOr<wire::Message> reply = absl::UnavailableError("the test refused the connection");
    if (fate != Fate::kRefused) reply = FakeCall(dispatcher, std::move(request)).Run(method);
    if (fate == Fate::kBroken) reply = absl::UnavailableError("the test broke the connection");
    if (fate != Fate::kReplyLost) mailbox->Put({call, std::move(reply)});
  });
  return true;
}

}  // namespace embank::test
