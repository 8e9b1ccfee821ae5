#include "server/replication/messages.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/wire/convert.h"

namespace embank {
namespace {

constexpr uint32_t kRosterFormat = 1;
constexpr int64_t kMostBytes = int64_t{1} << 48;  // So that no sum of them overflows.

absl::Status Contradiction() {
  return absl::InvalidArgumentError("the catalog contradicts itself");
}

absl::Status ReadSeats(const v1::Roster& proto, failover::Roster& roster) {
  absl::flat_hash_set<std::string> addresses;
  for (const v1::Roster::Seat& seat : proto.seats()) {
    EMBANK_RETURN_IF_ERROR(ValidateShardAddress(seat.address()));
    if (!addresses.insert(seat.address()).second || roster.SeatOf(seat.instance()) ||
        seat.weight() < 1)
      return Contradiction();
    roster.seats.push_back({seat.address(), seat.instance(), seat.zone(), seat.weight(),
                            seat.leaving(), seat.settled()});
  }
  return roster.SeatOf(roster.coordinator) ? absl::OkStatus() : Contradiction();
}

absl::Status ReadCopies(const v1::Roster& proto, failover::Roster& roster) {
  EMBANK_RETURN_IF_ERROR(ValidatePartitionCount(proto.partitions_size()));
  bool is_sound = true;
  const auto member = [&](uint32_t seat) -> failover::Instance {
    if (seat == 0) return 0;
    is_sound = is_sound && seat <= roster.seats.size() && roster.seats[seat - 1].instance != 0;
    return is_sound ? roster.seats[seat - 1].instance : 0;
  };
  for (const v1::Roster::Copies& one : proto.partitions()) {
    const failover::Copies& copies = roster.partitions.emplace_back(
        failover::Copies{member(one.primary()), member(one.backup()), member(one.joiner()),
                         one.deposed(), one.epoch(), one.born(), one.change()});
    if (!is_sound || copies.primary == 0 || copies.primary == copies.backup ||
        (copies.joiner != 0 && (copies.change == 0 || copies.Has(copies.joiner))) ||
        (copies.is_swapping() && copies.backup == 0))
      return Contradiction();
  }
  return absl::OkStatus();
}

absl::Status ReadContents(const v1::Roster& proto, failover::Roster& roster) {
  Catalog contents{.layout = {.generation = proto.generation(),
                              .members = {},
                              .placement = {},
                              .ancestors = {proto.ancestors().begin(), proto.ancestors().end()}},
                   .tables = {},
                   .pending = {},
                   .restoring = proto.restoring()};
  if (proto.generation() == 0 || contents.layout.ancestors.size() > kMostAncestors)
    return Contradiction();
  EMBANK_ASSIGN_OR_RETURN(contents.tables, wire::FromProto(proto.tables()));
  if (proto.has_pending()) {
    EMBANK_ASSIGN_OR_RETURN(contents.pending, wire::FromProto(proto.pending()));
  }
  EMBANK_ASSIGN_OR_RETURN(contents.lost,
                          wire::PartitionsFromProto(proto.lost(), proto.partitions_size()));
  for (const v1::TableEntry& entry : proto.tables())
    EMBANK_RETURN_IF_ERROR(
        wire::PartitionsFromProto(entry.lost(), proto.partitions_size()).status());
  roster.holds_still = contents.pending || contents.restoring;
  roster.contents = std::make_shared<const Catalog>(std::move(contents));
  return absl::OkStatus();
}

}  // namespace

v1::Roster RosterToProto(const failover::Roster& roster) {
  v1::Roster proto;
  proto.set_format(kRosterFormat);
  proto.set_cluster(roster.cluster);
  proto.set_version(roster.version);
  proto.set_layout_version(roster.layout_version);
  proto.set_coordinator(roster.coordinator);
  proto.set_term(roster.term);
  proto.set_failovers(roster.failovers);
  proto.set_lacks_room(roster.lacks_room);
  proto.set_tables_version(roster.contents_version);
  proto.set_tables_stamp(roster.contents_stamp);
  absl::flat_hash_map<failover::Instance, uint32_t> seat_of;
  for (const failover::Seat& seat : roster.seats) {
    v1::Roster::Seat& out = *proto.add_seats();
    out.set_address(seat.address);
    out.set_instance(seat.instance);
    out.set_zone(seat.zone);
    out.set_weight(seat.weight);
    out.set_leaving(seat.leaving);
    out.set_settled(seat.settled);
    if (seat.instance != 0) seat_of[seat.instance] = proto.seats_size();
  }
  for (const failover::Copies& copies : roster.partitions) {
    v1::Roster::Copies& out = *proto.add_partitions();
    out.set_primary(seat_of[copies.primary]);
    out.set_backup(seat_of[copies.backup]);
    out.set_joiner(seat_of[copies.joiner]);
    out.set_deposed(copies.deposed);
    out.set_epoch(copies.epoch);
    out.set_born(copies.born);
    out.set_change(copies.change);
  }
  const Catalog& contents = *roster.contents;
  proto.set_generation(contents.layout.generation);
  proto.mutable_ancestors()->Add(contents.layout.ancestors.begin(),
                                 contents.layout.ancestors.end());
  for (const TableEntry& entry : contents.tables) *proto.add_tables() = wire::ToProto(entry);
  if (contents.pending) *proto.mutable_pending() = wire::ToProto(*contents.pending);
  proto.set_restoring(contents.restoring);
  proto.mutable_lost()->Add(contents.lost.begin(), contents.lost.end());
  return proto;
}

absl::StatusOr<failover::SharedRoster> RosterFromProto(const v1::Roster& proto) {
  if (proto.format() > kRosterFormat) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the catalog has format version ", proto.format(), ", which takes a newer embank"));
  }
  failover::Roster roster{.cluster = proto.cluster(),
                          .version = proto.version(),
                          .layout_version = proto.layout_version(),
                          .coordinator = proto.coordinator(),
                          .term = proto.term(),
                          .failovers = std::clamp<int64_t>(proto.failovers(), 0, kMostBytes),
                          .lacks_room = proto.lacks_room(),
                          .contents_version = proto.tables_version(),
                          .contents_stamp = proto.tables_stamp()};
  if (proto.format() == 0 || roster.cluster == 0 || roster.version == 0) return Contradiction();
  EMBANK_RETURN_IF_ERROR(ReadSeats(proto, roster));
  EMBANK_RETURN_IF_ERROR(ReadCopies(proto, roster));
  EMBANK_RETURN_IF_ERROR(ReadContents(proto, roster));
  return std::make_shared<const failover::Roster>(std::move(roster));
}

absl::StatusOr<failover::SharedRoster> ParseRoster(const std::string& bytes) {
  v1::Roster proto;
  if (!proto.ParseFromString(bytes)) return absl::DataLossError("what it has is not a catalog");
  return RosterFromProto(proto);
}

std::string TagOf(uint64_t cluster, uint64_t version) {
  return cluster == 0 ? "" : absl::StrCat(absl::Hex(cluster, absl::kZeroPad16), " ", version);
}

wire::Message EncodeBeat(const failover::Beat& beat, const std::string& name) {
  v1::BeatMessage proto;
  proto.set_name(name);
  proto.set_instance(beat.instance);
  proto.set_cluster(beat.cluster);
  proto.set_version(beat.version);
  proto.set_lease_ms(beat.lease / std::chrono::milliseconds(1));
  proto.set_zone(beat.zone);
  proto.set_memory_limit(beat.health.memory_limit);
  proto.set_memory_free(beat.health.memory_free);
  proto.set_copy_bytes(beat.health.copy_bytes);
  proto.set_full(beat.health.full);
  proto.set_stopping(beat.health.stopping);
  proto.set_failed(beat.health.failed);
  proto.set_blank(beat.blank);
  for (const failover::Result& result : beat.results) {
    v1::BeatMessage::Result& out = *proto.add_results();
    out.set_partition(result.partition);
    out.set_change(result.change);
    out.set_succeeded(result.succeeded);
  }
  proto.mutable_unreachable()->Add(beat.unreachable.begin(), beat.unreachable.end());
  if (beat.roster) *proto.mutable_roster() = RosterToProto(*beat.roster);
  return wire::Encode(proto);
}

absl::StatusOr<failover::Beat> DecodeBeat(const wire::Message& message, const std::string& name) {
  v1::BeatMessage proto;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, proto).status());
  if (proto.name() != name) {
    return absl::FailedPreconditionError(
        absl::StrCat("it was started with --name ", Quote(name), ", not ", Quote(proto.name())));
  }
  if (proto.instance() == 0) return absl::InvalidArgumentError("a beat needs an instance");
  const auto bytes = [](int64_t value) { return std::clamp<int64_t>(value, 0, kMostBytes); };
  failover::Beat beat{
      .instance = proto.instance(),
      .cluster = proto.cluster(),
      .version = proto.version(),
      .lease = std::chrono::milliseconds(proto.lease_ms()),
      .zone = proto.zone(),
      .health = {bytes(proto.memory_limit()), bytes(proto.memory_free()), bytes(proto.copy_bytes()),
                 proto.full(), proto.stopping(), proto.failed()},
      .blank = proto.blank(),
      .unreachable = {proto.unreachable().begin(), proto.unreachable().end()}};
  for (const v1::BeatMessage::Result& result : proto.results())
    beat.results.push_back({result.partition(), result.change(), result.succeeded()});
  if (proto.has_roster()) {
    EMBANK_ASSIGN_OR_RETURN(beat.roster, RosterFromProto(proto.roster()));
  }
  return beat;
}

std::string SerializeCopies(const failover::SavedCopies& saved) {
  v1::SavedCopies proto;
  *proto.mutable_roster() = RosterToProto(*saved.roster);
  for (const failover::SavedCopies::Copy& copy : saved.copies) {
    v1::SavedCopies::Copy& out = *proto.add_copies();
    out.set_partition(copy.partition);
    out.set_applied(copy.applied);
    out.set_filled_by(copy.filled_by);
    out.set_ready(copy.ready);
  }
  for (const failover::Entry& entry : saved.entries) {
    v1::SavedCopies::Entry& out = *proto.add_entries();
    for (const failover::Place& place : entry.places) {
      out.add_partitions(place.partition);
      out.add_numbers(place.number);
    }
  }
  return proto.SerializeAsString();
}

absl::StatusOr<failover::SavedCopies> ParseCopies(const std::string& bytes) {
  v1::SavedCopies proto;
  if (!proto.ParseFromString(bytes)) return Contradiction();
  failover::SavedCopies saved;
  EMBANK_ASSIGN_OR_RETURN(saved.roster, RosterFromProto(proto.roster()));
  const size_t partitions = saved.roster->partitions.size();
  for (const v1::SavedCopies::Copy& copy : proto.copies()) {
    if (copy.partition() >= partitions) return Contradiction();
    saved.copies.push_back({copy.partition(), copy.applied(), copy.filled_by(), copy.ready()});
  }
  for (const v1::SavedCopies::Entry& entry : proto.entries()) {
    EMBANK_RETURN_IF_ERROR(wire::PartitionsFromProto(entry.partitions(), partitions).status());
    if (entry.numbers_size() != entry.partitions_size()) return Contradiction();
    std::vector<failover::Place>& places = saved.entries.emplace_back().places;
    for (int i = 0; i < entry.partitions_size(); ++i)
      places.push_back({.partition = entry.partitions(i), .number = entry.numbers(i)});
  }
  return saved;
}

}  // namespace embank
