// Reads any bytes as what carries a roster. The first byte picks which: the store's value, a beat,
// or a shard's saved copies. One that is accepted names only its own members and partitions, and
// can be written and read again.
#include <cstdlib>
#include <string>

#include "server/replication/catalogs.h"
#include "server/replication/messages.h"

namespace embank {
namespace {

constexpr char kName[] = "c";  // The seeds in make_seeds.py use it.

void Require(bool condition) {
  if (!condition) abort();
}

void CheckRoster(const failover::Roster& roster) {
  for (const failover::Copies& copies : roster.partitions) {
    Require(roster.SeatOf(copies.primary) && copies.primary != copies.backup);
    for (const failover::Instance follower : {copies.backup, copies.joiner})
      Require(follower == 0 || roster.SeatOf(follower));
  }
  const Layout layout = CatalogOf(roster, roster.coordinator).layout;
  Require(layout.members.at(layout.coordinator).instance == roster.coordinator);
  Require(layout.PartitionCount() == roster.partitions.size());
}

// `write` undoes `parse`, but for what that ignores.
template <typename Parse, typename Write, typename Check>
void Fuzz(const std::string& bytes, Parse parse, Write write, Check check) {
  const auto value = parse(bytes);
  if (!value.ok()) return;
  check(*value);
  const std::string written = write(*value);
  const auto again = parse(written);
  Require(again.ok() && write(*again) == written);
}

void FuzzStoredRoster(const std::string& bytes) {
  Fuzz(
      bytes, ParseRoster,
      [](const failover::SharedRoster& roster) {
        return RosterToProto(*roster).SerializeAsString();
      },
      [](const failover::SharedRoster& roster) { CheckRoster(*roster); });
}

void FuzzBeat(const std::string& bytes) {
  const auto parse = [](const std::string& text) {
    return DecodeBeat({{std::as_bytes(std::span(text))}, nullptr}, kName);
  };
  const auto write = [](const failover::Beat& beat) {
    const wire::Message message = EncodeBeat(beat, kName);
    std::string text;
    for (const wire::Bytes fragment : message.fragments)
      text.append(reinterpret_cast<const char*>(fragment.data()), fragment.size());
    return text;
  };
  Fuzz(bytes, parse, write, [](const failover::Beat& beat) {
    Require(beat.instance != 0 && beat.health.memory_free >= 0 && beat.lease.count() >= 0);
    if (beat.roster) CheckRoster(*beat.roster);
  });
}

void FuzzSavedCopies(const std::string& bytes) {
  Fuzz(bytes, ParseCopies, SerializeCopies, [](const failover::SavedCopies& saved) {
    CheckRoster(*saved.roster);
    const size_t partitions = saved.roster->partitions.size();
    for (const failover::SavedCopies::Copy& copy : saved.copies)
      Require(copy.partition < partitions);
    for (const failover::Entry& entry : saved.entries) {
      for (const failover::Place& place : entry.places) Require(place.partition < partitions);
    }
  });
}

}  // namespace
}  // namespace embank

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::string bytes(reinterpret_cast<const char*>(data + 1), size - 1);
  if (data[0] % 3 == 0) embank::FuzzStoredRoster(bytes);
  if (data[0] % 3 == 1) embank::FuzzBeat(bytes);
  if (data[0] % 3 == 2) embank::FuzzSavedCopies(bytes);
  return 0;
}
