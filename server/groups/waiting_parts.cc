#include "server/groups/waiting_parts.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/base/status_macros.h"

namespace embank {

bool WaitingPart::IsCommitting() const {
  return std::ranges::all_of(contributions, [](const Contribution& one) {
    return one.open.empty() ||
           (one.round != nullptr && one.round->Committing(one.open, nullptr).Includes(one.open));
  });
}

// All are answered before any is freed, which takes time.
Answers::~Answers() {
  for (const GroupCall& call : cancelled_) call.answer(absl::CancelledError());
  for (const WaitingPart& waiting : parts_) {
    for (const GroupCall& call : waiting.calls)
      call.answer(waiting.verdict.value_or(absl::UnknownError("")));
  }
}

Round* WaitingParts::FindRound(const Round::Key& key) {
  const auto found = rounds_.find(key);
  return found == rounds_.end() ? nullptr : &found->second;
}

WaitingPart& WaitingParts::Hold(GroupPart part, GroupCall call) {
  std::list<WaitingPart> one;
  WaitingPart& waiting = one.emplace_back(WaitingPart{std::move(part)});
  waiting.self = one.begin();
  by_call_[waiting.calls.emplace_back(std::move(call)).key] = &waiting;
  parts_.splice(parts_.end(), one);
  bytes_ += waiting.part.bytes;
  return waiting;
}

absl::Status WaitingParts::Link(WaitingPart& waiting) {
  waiting.expiry = by_deadline_.emplace(waiting.part.deadline, &waiting);
  waiting.unfinished = waiting.contributions.size();
  const uint64_t writer = waiting.part.from.writer();
  for (Contribution& one : waiting.contributions) {
    const Round::Key key{writer, one.item->table.get(), one.item->round};
    EMBANK_RETURN_IF_ERROR(rounds_.try_emplace(key, key, one).first->second.Add(one));
  }
  return absl::OkStatus();
}

void WaitingParts::Replace(WaitingPart& earlier, WaitingPart& repeat, Answers& answers) {
  for (const GroupCall& call : earlier.calls) by_call_.at(call.key) = &repeat;
  repeat.calls.splice(repeat.calls.begin(), earlier.calls);
  Decide(earlier, absl::OkStatus(), answers);
}

void WaitingParts::Drop(const void* call, Answers& answers) {
  const auto found = by_call_.find(call);
  if (found == by_call_.end()) return;
  WaitingPart& waiting = *found->second;
  const auto gone = std::ranges::find(waiting.calls, call, &GroupCall::key);
  if (std::next(gone) == waiting.calls.end()) {
    // The gradients go with it. Any earlier call is thereby told to come again.
    Decide(waiting, absl::CancelledError(), answers);
  } else {
    by_call_.erase(found);
    answers.cancelled_.splice(answers.cancelled_.end(), waiting.calls, gone);
  }
}

void WaitingParts::Decide(WaitingPart& waiting, const absl::Status& verdict, Answers& answers) {
  if (waiting.verdict) return;
  waiting.verdict = verdict;
  for (Contribution& one : waiting.contributions) {
    Round* const round = one.round;
    if (round == nullptr) continue;
    round->Remove(one);
    if (round->is_unused()) rounds_.erase(Round::Key(round->key()));
  }
  StopExpiry(waiting);
  AnswerIfDue(waiting, answers);
}

void WaitingParts::StopExpiry(WaitingPart& waiting) {
  if (const auto expiry = std::exchange(waiting.expiry, std::nullopt)) by_deadline_.erase(*expiry);
}

void WaitingParts::AnswerIfDue(WaitingPart& waiting, Answers& answers) {
  if (!waiting.verdict || waiting.readers > 0) return;
  for (const GroupCall& call : waiting.calls) by_call_.erase(call.key);
  bytes_ -= waiting.part.bytes;
  answers.parts_.splice(answers.parts_.end(), parts_, waiting.self);
}

void WaitingParts::DecideIf(absl::FunctionRef<bool(const WaitingPart&)> which,
                            const absl::Status& verdict, Answers& answers) {
  FailEach([&](const WaitingPart& waiting) { return which(waiting) ? verdict : absl::OkStatus(); },
           answers);
}

void WaitingParts::FailEach(absl::FunctionRef<absl::Status(const WaitingPart&)> judge,
                            Answers& answers) {
  for (auto next = parts_.begin(); next != parts_.end();) {
    WaitingPart& waiting = *next++;
    if (const absl::Status verdict = judge(waiting); !verdict.ok())
      Decide(waiting, verdict, answers);
  }
}

// Deciding changes the round, so the parts are first strung together, which takes no memory.
void WaitingParts::DecideIn(Round& round, absl::FunctionRef<bool(Contribution&)> which,
                            const absl::Status& verdict, Answers& answers) {
  std::list<WaitingPart> chosen;
  for (const auto& [rank, contributions] : round.by_rank()) {
    for (Contribution* one : contributions) {
      if (which(*one)) chosen.splice(chosen.end(), parts_, one->waiting->self);
    }
  }
  while (!chosen.empty()) {
    parts_.splice(parts_.end(), chosen, chosen.begin());
    Decide(parts_.back(), verdict, answers);
  }
}

void WaitingParts::FailWithItsRounds(WaitingPart& waiting, const absl::Status& failure,
                                     Answers& answers) {
  const auto is_other = [&](const Contribution& one) {
    return one.waiting != &waiting && !one.waiting->IsCommitting();
  };
  for (const Contribution& one : waiting.contributions) {
    if (one.round != nullptr) DecideIn(*one.round, is_other, failure, answers);
  }
  Decide(waiting, failure, answers);
}

void WaitingParts::EndCommit(const CompleteRound& complete, const absl::Status& status,
                             Answers& answers) {
  const auto is_decided = [&](Contribution& one) {
    if (!status.ok()) return true;
    if (one.open.empty()) return false;
    return (one.open -= complete.partitions).empty() && --one.waiting->unfinished == 0;
  };
  Round& round = *complete.round;
  DecideIn(round, is_decided, status, answers);
  round.EndCommit(complete);
  if (round.is_unused()) rounds_.erase(Round::Key(round.key()));
  for (const CompleteRound::Source& source : complete.sources) {
    WaitingPart& waiting = *source.contribution->waiting;
    --waiting.readers;
    AnswerIfDue(waiting, answers);
  }
}

}  // namespace embank
