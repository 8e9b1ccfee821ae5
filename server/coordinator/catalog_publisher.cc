#include "server/coordinator/catalog_publisher.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "server/coordinator/steps.h"

namespace embank {
namespace {

// Whether it lists a move that must be seen through, or a table that is to be dropped if its client
// falls silent.
bool ListsWorkUnderWay(const Catalog& catalog) {
  const auto is_staged = [](const TableEntry& entry) { return entry.staged && !entry.restoring; };
  return catalog.move || catalog.pending ||
         (!catalog.restoring &&
          std::any_of(catalog.tables.begin(), catalog.tables.end(), is_staged));
}

}  // namespace

CatalogPublisher::CatalogPublisher(Shard& shard, Peers& peers, std::function<void()> request_repair)
    : shard_(shard), peers_(peers), request_repair_(std::move(request_repair)) {}

std::vector<absl::StatusOr<Outcome>> CatalogPublisher::Broadcast(const Catalog& catalog,
                                                                 Deadline deadline) {
  deadline = StepDeadline(deadline);
  const uint32_t self = *catalog.layout.IndexOf(shard_.instance());
  std::vector<Member> recipients = catalog.layout.members;
  recipients.erase(recipients.begin() + self);
  const size_t other_members = recipients.size();
  AppendFormerMembers(catalog.layout, recipients);

  const absl::Status adopted =
      About("shard " + catalog.layout.members[self].address, shard_.Adopt(catalog));
  std::vector<absl::StatusOr<Outcome>> outcomes = peers_.Sync(recipients, catalog, Until(deadline));

  for (size_t i = other_members; i < recipients.size(); ++i) {
    if (!IsTransient(outcomes[i].status())) ForgetFormerMember(recipients[i]);
  }
  outcomes.resize(other_members);
  if (!RecordAnswers(catalog, adopted, outcomes) || ListsWorkUnderWay(catalog)) request_repair_();

  // Once another shard has failed, waiting for this one's build would be wasted.
  const bool worth_waiting = catalog.move || Combine(outcomes).status.ok();
  outcomes.insert(outcomes.begin() + self,
                  adopted.ok() ? absl::StatusOr<Outcome>(
                                     shard_.WaitForWork(worth_waiting ? deadline : Clock::now()))
                               : adopted);
  return outcomes;
}

Outcome CatalogPublisher::Deliver(const Catalog& catalog, Deadline deadline) {
  Broadcast(catalog, deadline);
  return IsDelivered(catalog) ? Outcome::Done() : Unfinished();
}

void CatalogPublisher::Repair(const Catalog& catalog) {
  if (ListsWorkUnderWay(catalog)) request_repair_();
  if (!IsDelivered(catalog) || HasFormerMembers()) Broadcast(catalog, After(kLongestControlWait));
}

void CatalogPublisher::AddFormerMember(const Member& member, Deadline give_up_at) {
  MutexLock lock(mutex_);
  former_members_.push_back({member, give_up_at});
}

void CatalogPublisher::ForgetFormerMember(const Member& member) {
  MutexLock lock(mutex_);
  std::erase_if(former_members_,
                [&](const FormerMember& former) { return former.member == member; });
}

bool CatalogPublisher::HasFormerMembers() const {
  MutexLock lock(mutex_);
  return !former_members_.empty();
}

void CatalogPublisher::AppendFormerMembers(const Layout& layout, std::vector<Member>& recipients) {
  MutexLock lock(mutex_);
  std::erase_if(former_members_,
                [](const FormerMember& former) { return former.give_up_at < Clock::now(); });
  for (const FormerMember& former : former_members_) {
    if (!layout.IndexOf(former.member.instance)) recipients.push_back(former.member);
  }
}

bool CatalogPublisher::RecordAnswers(const Catalog& catalog, const absl::Status& own,
                                     std::span<const absl::StatusOr<Outcome>> answers) {
  MutexLock lock(mutex_);
  absl::Status obstacle = IsTransient(own) ? own : absl::OkStatus();
  for (const absl::StatusOr<Outcome>& answer : answers) {
    if (IsTransient(answer.status())) obstacle.Update(answer.status());
  }
  SetObstacle(obstacle);
  if (!obstacle.ok()) return false;
  // A repair may finish sending an older version after a newer one has been delivered.
  if (delivered_generation_ != catalog.layout.generation || delivered_version_ < catalog.version) {
    delivered_generation_ = catalog.layout.generation;
    delivered_version_ = catalog.version;
  }
  return former_members_.empty();
}

bool CatalogPublisher::IsDelivered(const Catalog& catalog) const {
  MutexLock lock(mutex_);
  return delivered_generation_ == catalog.layout.generation &&
         delivered_version_ == catalog.version;
}

}  // namespace embank
