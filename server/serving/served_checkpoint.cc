#include "server/serving/served_checkpoint.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

constexpr absl::Duration kCallTimeout = absl::Seconds(2);

uint64_t GenerationOf(uint64_t checkpoint, const std::vector<Member>& members, size_t partitions) {
  std::string text = absl::StrCat(checkpoint, " ", partitions);
  for (const Member& member : members) absl::StrAppend(&text, " ", member.instance);
  return Fingerprint(text);
}

Catalog CatalogOf(const Layout& layout) { return {1, layout, {}, {}}; }

}  // namespace

ServedCheckpoint::ServedCheckpoint(CheckpointSource source, Shard& shard, Peers& peers,
                                   std::vector<std::string> addresses)
    : source_(std::move(source)), shard_(shard), peers_(peers), addresses_(std::move(addresses)) {
  if (!addresses_.empty()) shard_.SetLoading();
  keeper_ = std::thread([this] { KeepClusterFormed(); });
}

ServedCheckpoint::~ServedCheckpoint() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.NotifyAll();
  keeper_.join();
  if (loader_.joinable()) loader_.join();
}

std::optional<Layout> ServedCheckpoint::layout() {
  MutexLock lock(mutex_);
  return layout_;
}

absl::StatusOr<Layout> ServedCheckpoint::Plan(std::vector<Member> members, uint32_t partitions,
                                              absl::Duration timeout) {
  std::sort(members.begin(), members.end(),
            [](const Member& a, const Member& b) { return a.instance < b.instance; });
  EMBANK_RETURN_IF_ERROR(ValidateMemberCount(members.size(), partitions));
  Layout layout = DealPartitions(GenerationOf(source_.fingerprint, members, partitions), members, 0,
                                 partitions);
  // With an ancestor, it tells the clients of an earlier checkpoint to reconnect.
  layout.ancestors = {Fingerprint(absl::StrCat(layout.generation))};
  for (uint32_t i = 0; i < members.size(); ++i) {
    EMBANK_ASSIGN_OR_RETURN(const ShardReport report,
                            members[i].instance == shard_.instance()
                                ? shard_.Report(std::nullopt)
                                : peers_.Describe({&members[i], 1}, timeout)[0]);
    if (report.checkpoint != source_.fingerprint) {
      return absl::FailedPreconditionError(absl::StrCat(
          "shard ", members[i].address,
          " does not serve the same checkpoint as the others, or not in the same dtype"));
    }
    if (report.layout && report.layout->generation != layout.generation) {
      return absl::FailedPreconditionError(
          absl::StrCat("shard ", members[i].address,
                       " is in another cluster; give all the same list of shards"));
    }
    EMBANK_RETURN_IF_ERROR(source_.CheckFits(layout, i, report.memory_limit));
  }
  return layout;
}

Outcome ServedCheckpoint::Form(const std::vector<Member>& members, uint32_t partitions,
                               Deadline deadline) {
  const std::optional<Layout> own = layout();
  const absl::StatusOr<Layout> planned = own ? *own : Plan(members, partitions, kCallTimeout);
  if (IsTransient(planned.status())) return Outcome::Waiting(planned.status());
  if (!planned.ok()) return Outcome::Done(planned.status());
  std::vector<Member> others = planned->members;
  std::erase_if(others, [&](const Member& member) { return member.instance == shard_.instance(); });
  std::vector<absl::StatusOr<Outcome>> outcomes = {Join(*planned, Clock::now())};
  for (auto& outcome :
       peers_.Sync(others, CatalogOf(*planned), std::max(Until(deadline), absl::Milliseconds(200))))
    outcomes.push_back(std::move(outcome));
  outcomes[0] = Join(*planned, deadline);
  return Combine(outcomes);
}

Outcome ServedCheckpoint::Join(const Layout& layout, Deadline deadline) {
  const std::optional<uint32_t> member = layout.IndexOf(shard_.instance());
  if (!member) return Outcome::Done(absl::AbortedError("a shard has restarted"));
  const std::string name = "shard " + layout.members[*member].address;
  if (layout.generation !=
      GenerationOf(source_.fingerprint, layout.members, layout.PartitionCount()))
    return Outcome::Done(absl::FailedPreconditionError(name + " serves another checkpoint"));
  MutexLock lock(mutex_);
  if (!layout_ && !loaded_ && !stopping_) {
    loader_ = std::thread([this, layout] { Load(layout); });
    layout_ = layout;
  }
  if (layout_ && layout_->generation != layout.generation)
    return Outcome::Done(absl::FailedPreconditionError(name + " belongs to another cluster"));
  while (!loaded_ && changed_.WaitUntil(mutex_, deadline)) {
  }
  return loaded_ ? Outcome::Done(About(name, *loaded_)) : Outcome::Waiting({}, rows_read_);
}

void ServedCheckpoint::Load(const Layout& layout) {
  shard_.SetLoading();
  spdlog::info("loading its share of {}, as one of {}", Quote(source_.directory.string()),
               Plural(std::ssize(layout.members), "shard"));
  const absl::Status status = CatchExhaustion("it", [&] {
    EMBANK_ASSIGN_OR_RETURN(Holdings holdings,
                            source_.Load(layout, layout.IndexOf(shard_.instance()).value_or(0),
                                         shard_.memory(), [this](size_t rows) {
                                           rows_read_ += rows;
                                           return !stopping_;
                                         }));
    spdlog::info("serving {}", Plural(std::ssize(holdings.tables), "table"));
    shard_.Install(std::move(holdings));
    return shard_.CheckDevice();
  });
  if (!status.ok() && !stopping_) {
    spdlog::error("cannot serve the checkpoint: {}", std::string(status.message()));
    shard_.SetLoadFailed(status);
  }
  MutexLock lock(mutex_);
  loaded_ = status;
  changed_.NotifyAll();
}

bool ServedCheckpoint::Pause(absl::Duration duration) {
  const Deadline end = After(duration);
  MutexLock lock(mutex_);
  while (!stopping_ && changed_.WaitUntil(mutex_, end)) {
  }
  return !stopping_;
}

// Every shard does this, and comes to the same layout.
absl::Status ServedCheckpoint::FormWithListed() {
  std::vector<Member> members;
  members.reserve(addresses_.size());
  for (const std::string& address : addresses_) members.push_back({address});
  const std::vector<absl::StatusOr<ShardReport>> reports = peers_.Describe(members, kCallTimeout);
  uint32_t partitions = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    EMBANK_RETURN_IF_ERROR(reports[i].status());
    members[i].instance = reports[i]->instance;
    if (!reports[i]->advertised_address.empty())
      members[i].address = reports[i]->advertised_address;
    partitions = std::max(partitions, reports[i]->wanted_partitions);
  }
  EMBANK_RETURN_IF_ERROR(ValidateMembers(members));
  EMBANK_ASSIGN_OR_RETURN(
      const Layout planned,
      Plan(members, partitions != 0 ? partitions : kDefaultPartitions, kCallTimeout));
  if (!planned.IndexOf(shard_.instance()))
    return absl::InvalidArgumentError("--cluster does not list this shard");
  Join(planned, Clock::now());
  return absl::OkStatus();
}

// Until it has a layout it tries to form the listed cluster. Then it passes the layout on.
void ServedCheckpoint::KeepClusterFormed() {
  const InterruptScope scope([this] { return stopping_.load(); });
  std::string complaint;
  do {
    const absl::Status status = CatchExhaustion("it", [&] {
      const std::optional<Layout> own = layout();
      if (!own) return addresses_.empty() ? absl::OkStatus() : FormWithListed();
      const size_t next = (own->IndexOf(shard_.instance()).value_or(0) + 1) % own->members.size();
      if (own->members.size() > 1)
        peers_.Sync({&own->members[next], 1}, CatalogOf(*own), kCallTimeout);
      return absl::OkStatus();
    });
    if (status.ok() || stopping_ || layout()) continue;
    // Another shard may yet be put right, so it goes on trying.
    if (std::exchange(complaint, std::string(status.message())) != status.message())
      spdlog::log(IsTransient(status) ? spdlog::level::info : spdlog::level::err,
                  "waiting to form the cluster: {}", complaint);
    IsTransient(status) ? shard_.SetLoading() : shard_.SetLoadFailed(status);
  } while (Pause(absl::Seconds(1)));
}

}  // namespace embank
