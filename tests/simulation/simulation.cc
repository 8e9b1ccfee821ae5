// Runs the protocol of server/failover through seeded schedules of faults. docs/testing.md says
// how.
#include <algorithm>
#include <iostream>
#include <map>
#include <optional>
#include <string>

#include "server/failover/placement.h"
#include "server/failover/safeguards.h"
#include "tests/simulation/machine.h"

namespace embank::failover {
namespace {

std::optional<Safeguard> taken_out;

}  // namespace

bool Keeps(Safeguard safeguard) { return safeguard != taken_out; }

namespace test {
namespace {

constexpr char kUsage[] = R"(usage: simulation FIRST_SEED COUNT [SAFEGUARD_TO_TAKE_OUT]
With a COUNT of 1 it prints each fault and each roster.
The safeguards: majority wait-for-backup epoch-and-order read-lease outwait-leases
                ready-joiner-counts join-before-dropping
)";

constexpr uint32_t kPartitions = 8;

// One schedule. Half of them have one fault at a time, which must harm nobody else. The others have
// many at once on a rough network, which must lose no write and show no stale row.
class Schedule {
 public:
  explicit Schedule(uint64_t seed, bool is_verbose = false)
      : is_verbose_(is_verbose),
        is_wild_(seed % 2 == 1),
        count_(3 + seed / 2 % 3),
        world_(SplitMix64(seed), count_) {
    const uint64_t zones = 1 + world_.Below(3);
    for (size_t i = 0; i < count_; ++i)
      machines_.emplace_back(world_, machines_, kPartitions, std::to_string(i % zones));
    for (Machine& machine : machines_) machine.Start();
    Roster first{.cluster = 1, .version = 1, .coordinator = machines_[0].instance()};
    for (size_t i = count_ - world_.Below(2); i-- > 0;)
      first.seats.push_back(
          {machines_[i].address(), machines_[i].instance(), std::to_string(i % zones)});
    first.partitions.assign(kPartitions, {.primary = first.coordinator, .epoch = 1, .born = 1});
    DealAll(first);
    world_.stored = std::make_shared<Roster>(first);
    world_.on_commit = [this](const Roster& old, const Roster& next) { CheckCommit(old, next); };
  }

  // Returns a hash of all that happened.
  uint64_t Run() {
    for (size_t writer = 0; writer < writers_.size(); ++writer) Write(writer);
    Read();
    world_.RunFor(kLease / 2);
    is_wild_ ? RunWild() : RunOneFaultAtATime();
    is_ending_ = true;
    if (AwaitRecovery()) CheckCopies();
    return world_.trace();
  }

  int64_t failovers() const { return world_.stored->failovers; }
  int64_t writes() const { return next_write_; }

 private:
  struct Writer {
    uint32_t write = 0;
    std::vector<uint32_t> partitions;  // That have yet to acknowledge it.
    SharedRoster layout;
  };

  Machine& AnyMachine() { return machines_[world_.Below(count_)]; }
  size_t IndexOf(const Machine& machine) const { return machine.address()[0] - '0'; }
  Machine& MachineOf(const Roster& roster, Instance member) {
    return machines_[roster.seats[*roster.SeatOf(member)].address[0] - '0'];
  }

  // Sends a write again and again, by a layout that may be old.
  void Write(size_t index) {
    Writer& writer = writers_[index];
    if (writer.partitions.empty() && !is_ending_) {
      writer.write = ++next_write_;
      for (uint32_t partition = 0; partition < kPartitions; ++partition) {
        if (world_.OneIn(2)) writer.partitions.push_back(partition);
      }
    }
    if (!writer.layout || !world_.OneIn(3)) writer.layout = world_.stored;
    std::map<size_t, std::vector<uint32_t>> routes;
    for (const uint32_t partition : writer.partitions) {
      const Instance primary = writer.layout->partitions[partition].primary;
      routes[IndexOf(MachineOf(*writer.layout, primary))].push_back(partition);
    }
    for (const auto& route : routes) {
      const auto acknowledge = [this, &writer, route, write = writer.write] {
        for (const uint32_t partition : route.second) acknowledged_[partition].push_back(write);
        world_.Send(route.first, world_.clients(), [&writer, route, write] {
          for (const uint32_t partition : route.second) {
            if (writer.write == write) std::erase(writer.partitions, partition);
          }
        });
      };
      Machine& to = machines_[route.first];
      world_.Send(world_.clients(), route.first, [&to, route, acknowledge, write = writer.write] {
        to.Receive([=, &to] { to.Write(write, route.second, acknowledge); });
      });
    }
    world_.After(world_.UpTo(kLease / 3), [this, index] { Write(index); });
  }

  // Any shard that answers a read at all must have every write that was acknowledged.
  void Read() {
    Machine& machine = AnyMachine();
    machine.Receive([this, &machine] {
      for (uint32_t partition = 0; partition < kPartitions; ++partition) {
        const Rows* const rows = machine.Read(partition);
        if (rows == nullptr) continue;
        // The latest are the ones that a stale copy lacks. The end has a look at all.
        const Rows& wanted = acknowledged_[partition];
        for (size_t i = wanted.size() - std::min<size_t>(wanted.size(), 4); i < wanted.size(); ++i)
          Check(std::find(rows->rbegin(), rows->rend(), wanted[i]) != rows->rend(),
                "a read lacked an acknowledged write");
      }
    });
    world_.After(world_.UpTo(kLease / 8), [this] { Read(); });
  }

  // A partition is the addresses of its primary, its backup and its joiner, or ~ for a swap.
  void Print(const Roster& roster) {
    const auto name = [&](Instance one) {
      return one == 0 ? "-" : MachineOf(roster, one).address();
    };
    std::cout << world_.now() / milliseconds(1) << " ms, version " << roster.version << " by "
              << name(roster.coordinator) << ", seats";
    for (const Seat& seat : roster.seats)
      std::cout << ' ' << name(seat.instance) << '/' << seat.zone
                << (seat.leaving ? " leaving" : "");
    std::cout << ", partitions";
    for (const Copies& copies : roster.partitions) {
      std::cout << ' ' << name(copies.primary) << name(copies.backup)
                << (copies.is_swapping() ? "~" : name(copies.joiner));
    }
    std::cout << '\n';
  }

  void CheckCommit(const Roster& old, const Roster& next) {
    if (is_verbose_) Print(next);
    Check(next.version == old.version + 1, "a version was skipped");
    for (uint32_t partition = 0; partition < kPartitions; ++partition) {
      const Copies& was = old.partitions[partition];
      const Copies& is = next.partitions[partition];
      Check(is.primary != is.backup && !is.Has(is.joiner == 0 ? UINT64_MAX : is.joiner),
            "one shard has two copies");
      if (is_wild_) continue;
      Check(is.epoch == was.epoch || is.deposed == 0 || is.deposed == victim_,
            "a healthy primary was deposed");
      Check(was.backup == 0 || is.backup != 0 || was.Has(victim_) || was.joiner == victim_,
            "a partition of healthy shards lost its backup");
    }
  }

  void Reshard() {
    const Roster& roster = *world_.stored;
    Machine& coordinator = MachineOf(roster, roster.coordinator);
    const std::string address = AnyMachine().address();
    const auto edit = [address](Roster& next) {
      const auto seat = std::ranges::find(next.seats, address, &Seat::address);
      const auto stays = [](const Seat& one) { return !one.leaving; };
      if (seat == next.seats.end())
        next.seats.push_back({address});
      else if (std::ranges::count_if(next.seats, stays) > 3)
        seat->leaving = true;
      return true;
    };
    const auto is_over = [version = roster.version](const Roster& now) {
      return now.version > version;
    };
    coordinator.Receive([=, &coordinator] { coordinator.node().Propose(Proposal{edit, is_over}); });
  }

  // Returns what undoes it.
  World::Event Harm(Machine& machine) {
    const size_t index = IndexOf(machine);
    const auto restart = [&machine] {
      if (!machine.is_running()) machine.Start();
    };
    const uint64_t fault = world_.Below(is_wild_ ? 7 : 5);
    if (is_verbose_)
      std::cout << world_.now() / milliseconds(1) << " ms, fault " << fault << " on " << index
                << '\n';
    switch (fault) {
      case 0:
        machine.Kill();
        return restart;
      case 1:
        machine.Freeze();
        return [&machine] { machine.Thaw(); };
      case 2:
        machine.BeginStop();
        world_.RunFor(world_.UpTo(world_.OneIn(2) ? kLease / 8 : kLease));
        machine.SaveAndStop();
        world_.RunFor(2 * milliseconds(20));
        return restart;
      case 3:
      case 4: {  // Both ways or one, and perhaps from the store too.
        const uint64_t ways = 1 + world_.Below(3);
        const bool is_one_of_two =
            std::ranges::count_if(world_.stored->seats, &Seat::instance) <= 2;
        for (size_t other = 0; other < count_ + (is_one_of_two || world_.OneIn(2) ? 1 : 0);
             ++other) {
          if ((ways & 1) != 0 && other != index) world_.Cut(index, other);
          if (((ways & 2) != 0 || is_one_of_two) && other != index) world_.Cut(other, index);
          if (is_one_of_two && other != index) world_.Cut(index, other);
        }
        return [this] { world_.Mend(); };
      }
      case 5:
        world_.Cut(world_.Below(count_), index);
        return [this] { world_.Mend(); };
      default:
        world_.is_store_up = false;
        return [this] { world_.is_store_up = true; };
    }
  }

  void RunOneFaultAtATime() {
    for (uint64_t faults = 1 + world_.Below(2); faults > 0; --faults) {
      if (world_.OneIn(3)) {
        Reshard();
        world_.RunFor(world_.UpTo(kLease / 2));
      }
      Machine& machine = AnyMachine();
      victim_ = machine.instance();
      const World::Event undo = Harm(machine);
      const Time length = world_.UpTo(3 * kLease);
      world_.RunFor(length);
      for (uint32_t partition = 0; length > 5 * kLease / 2 && partition < kPartitions; ++partition)
        Check(world_.stored->partitions[partition].primary != victim_, "a failover took too long");
      undo();
      world_.RunFor(kLease);
      Check(AwaitRecovery(), "one fault lost a partition");
    }
  }

  void RunWild() {
    world_.SetRoughness(4 + world_.Below(60));
    std::vector<World::Event> undos;
    for (uint64_t faults = 2 + world_.Below(6); faults > 0; --faults) {
      if (world_.OneIn(3)) Reshard();
      Machine& machine = AnyMachine();
      if (machine.is_running()) {
        undos.push_back(Harm(machine));
        world_.After(world_.UpTo(3 * kLease), undos.back());
      }
      world_.RunFor(world_.UpTo(3 * kLease / 2));
    }
    world_.SetRoughness(0);
    for (Machine& machine : machines_) machine.Thaw();
    world_.RunFor(milliseconds(50));
    for (const World::Event& undo : undos) undo();
  }

  // Only kills can lose a partition, by taking every copy that is listed.
  bool IsLost() {
    const auto is_dead = [&](Instance member) {
      return member == 0 || MachineOf(*world_.stored, member).instance() != member;
    };
    return std::ranges::any_of(world_.stored->partitions, [&](const Copies& copies) {
      return is_dead(copies.primary) && is_dead(copies.backup);
    });
  }

  bool HasRecovered() {
    const Roster& roster = *world_.stored;
    const auto is_settled = [&](const Seat& seat) {
      Machine& machine = machines_[seat.address[0] - '0'];
      return seat.settled && !seat.leaving && machine.instance() == seat.instance &&
             machine.is_running() && machine.node().roster() == world_.stored &&
             (!is_ending_ || machine.node().copies().log().entries().empty());
    };
    const auto is_protected = [](const Copies& copies) {
      return copies.backup != 0 && copies.change == 0;
    };
    const auto is_done = [&](const Writer& writer) {
      return !is_ending_ || writer.partitions.empty();
    };
    return std::ranges::all_of(roster.seats, is_settled) &&
           std::ranges::all_of(roster.partitions, is_protected) &&
           std::ranges::all_of(writers_, is_done);
  }

  // False if a partition is lost.
  bool AwaitRecovery() {
    for (Time waited = {}; !HasRecovered(); waited += kLease / 8) {
      if (IsLost()) return false;
      Check(waited < 20 * kLease, "the cluster did not recover");
      world_.RunFor(kLease / 8);
    }
    return true;
  }

  void CheckCopies() {
    const Roster& roster = *world_.stored;
    for (uint32_t partition = 0; partition < kPartitions; ++partition) {
      const Copies& copies = roster.partitions[partition];
      Rows rows = MachineOf(roster, copies.primary).rows(partition);
      Check(rows == MachineOf(roster, copies.backup).rows(partition), "the copies differ");
      std::ranges::sort(rows);
      Check(std::ranges::adjacent_find(rows) == rows.end(), "a write was applied twice");
      for (const uint32_t write : acknowledged_[partition])
        Check(std::ranges::binary_search(rows, write), "an acknowledged write was lost");
    }
  }

  const bool is_verbose_;
  const bool is_wild_;
  const size_t count_;
  World world_;
  Machine::Machines machines_;
  std::array<Writer, 2> writers_;
  std::array<Rows, kPartitions> acknowledged_;
  uint32_t next_write_ = 0;
  Instance victim_ = UINT64_MAX;
  bool is_ending_ = false;
};

int Main(const std::vector<std::string>& words) {
  const std::map<std::string, Safeguard> safeguards = {
      {"majority", Safeguard::kMajority},
      {"wait-for-backup", Safeguard::kWaitForBackup},
      {"epoch-and-order", Safeguard::kEpochAndOrder},
      {"read-lease", Safeguard::kReadLease},
      {"outwait-leases", Safeguard::kOutwaitLeases},
      {"ready-joiner-counts", Safeguard::kReadyJoinerCounts},
      {"join-before-dropping", Safeguard::kJoinBeforeDropping}};
  if (words.size() == 3 && safeguards.contains(words[2])) taken_out = safeguards.at(words[2]);
  if (words.size() != (taken_out ? 3 : 2)) {
    std::cerr << kUsage;
    return 2;
  }
  const uint64_t first = std::stoull(words[0]);
  const uint64_t count = std::stoull(words[1]);
  int64_t failovers = 0;
  int64_t writes = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    try {
      Schedule schedule(seed, count == 1);
      const uint64_t trace = schedule.Run();
      Check(seed % 101 != 0 || Schedule(seed).Run() == trace, "it did not replay exactly");
      failovers += schedule.failovers();
      writes += schedule.writes();
    } catch (const std::logic_error& error) {
      std::cout << "FAILED with the seed " << seed << ": " << error.what() << std::endl;
      return 1;
    }
  }
  std::cout << "PASSED " << count << " schedules, with " << failovers << " failovers and " << writes
            << " writes\n";
  return 0;
}

}  // namespace
}  // namespace test
}  // namespace embank::failover

int main(int argc, char** argv) try {
  return embank::failover::test::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n' << embank::failover::test::kUsage;
  return 2;
}
