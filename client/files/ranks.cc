#include "client/files/ranks.h"

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/wire/convert.h"

namespace embank::internal {
namespace {

std::string EncodeNote(const absl::Status& status, const RankNote& note) {
  v1::RankNote proto;
  *proto.mutable_outcome() = wire::ToProto(Outcome::Done(status));
  if (note.layout) *proto.mutable_layout() = wire::ToProto(*note.layout);
  for (const TableReport& table : note.tables) *proto.add_tables() = wire::ToProto(table);
  proto.mutable_numbers()->Add(note.numbers.begin(), note.numbers.end());
  proto.set_text(note.text);
  return proto.SerializeAsString();
}

absl::StatusOr<RankNote> DecodeNote(const std::string& message) {
  v1::RankNote proto;
  if (!proto.ParseFromString(message) || !proto.outcome().done())
    return absl::InvalidArgumentError("all_gather returned something that it did not send");
  EMBANK_RETURN_IF_ERROR(wire::FromProto(proto.outcome()).status);
  RankNote note{.numbers = {proto.numbers().begin(), proto.numbers().end()}, .text = proto.text()};
  if (proto.has_layout()) {
    EMBANK_ASSIGN_OR_RETURN(note.layout, wire::FromProto(proto.layout()));
  }
  for (const v1::DescribeReply::Table& table : proto.tables()) {
    EMBANK_ASSIGN_OR_RETURN(note.tables.emplace_back(), wire::FromProto(table));
  }
  return note;
}

}  // namespace

absl::StatusOr<Ranks> Ranks::Of(const std::optional<Parallel>& parallel) {
  if (!parallel) return Ranks(Parallel());
  if (parallel->world_size > kMaxWorldSize || parallel->rank < 0 ||
      parallel->rank >= parallel->world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("parallel has rank ", parallel->rank, " and world_size ", parallel->world_size,
                     ", but needs 0 <= rank < world_size <= ", kMaxWorldSize));
  }
  if (parallel->world_size > 1 && !parallel->all_gather)
    return absl::InvalidArgumentError("parallel has several ranks, but no all_gather");
  return Ranks(*parallel);
}

absl::StatusOr<std::vector<RankNote>> Ranks::OnEach(Step step) const {
  std::vector<RankNote> notes(1);
  const absl::Status own = CatchExhaustion("the client", [&] { return step(notes[0]); });
  if (size() == 1) {
    EMBANK_RETURN_IF_ERROR(own);
    return notes;
  }
  const std::string sent = EncodeNote(own, notes[0]);
  const absl::StatusOr<std::vector<std::string>> messages = parallel_.all_gather(sent);
  EMBANK_RETURN_IF_ERROR(own);
  EMBANK_RETURN_IF_ERROR(messages.status());
  if (std::ssize(*messages) != size() || (*messages)[rank()] != sent) {
    return absl::InvalidArgumentError(absl::StrCat("all_gather must return the messages of all ",
                                                   size(), " ranks, in order of rank"));
  }
  notes.clear();
  for (const std::string& message : *messages) {
    absl::StatusOr<RankNote> note = DecodeNote(message);
    EMBANK_RETURN_IF_ERROR(About(absl::StrCat("rank ", notes.size()), note.status()));
    notes.push_back(*std::move(note));
  }
  return notes;
}

absl::StatusOr<RankNote> Ranks::OnFirst(Step step) const {
  EMBANK_ASSIGN_OR_RETURN(std::vector<RankNote> notes, OnEach([&](RankNote& note) {
                            return rank() == 0 ? step(note) : absl::OkStatus();
                          }));
  return std::move(notes[0]);
}

}  // namespace embank::internal
