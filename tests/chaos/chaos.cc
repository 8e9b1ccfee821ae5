// Trains on real shards through faults, moves, restarts and failovers, and checks every row against
// the acknowledged updates. docs/testing.md says how to run it.
#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <map>
#include <set>
#include <stdexcept>
#include <thread>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <embank/group.h>

#include "client/routing/cluster.h"
#include "client/routing/join.h"
#include "common/model/outcome.h"
#include "common/threads/mutex.h"
#include "server/store/local_store.h"
#include "tests/chaos/dice.h"
#include "tests/chaos/flags.h"
#include "tests/chaos/ledger.h"
#include "tests/chaos/node.h"
#include "tests/chaos/outages.h"
#include "tests/chaos/require.h"
#include "tests/chaos/saved_copies.h"
#include "tests/chaos/snapshot_saves.h"
#include "tests/support/lossy_proxy.h"
#include "tests/support/reference_table.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

// The columns of a ledger.
enum Writer { kFirstRank = 4, kImpatient = 6 };

class Chaos {
 public:
  explicit Chaos(Flags flags) : flags_(std::move(flags)) {
    if (has_two_copies()) store_ = Must(LocalStore::Start());
    for (const std::string& host : flags_.hosts) {
      // One has no proxy, so that shared memory takes part.
      const bool proxied = host.empty() && nodes_.size() != 1;
      addresses_.push_back(
          nodes_.emplace_back(flags_, host, proxied, FlagsOfCopies(nodes_.size())).address());
    }
    const Words founders(addresses_.begin(), addresses_.begin() + flags_.replicas + 1);
    wanted_ = {founders.begin(), founders.end()};
    const Client founder = Must(Client::Connect(founders, {kPatience}));
    for (const Ledger& ledger : ledgers_) Require(founder.CreateTable(ledger.spec()).status());
    Require(founder.CreateTable(modelled_).status());
  }

  // Returns the first failure, if there was one.
  std::string Run() {
    {
      std::vector<std::jthread> actors;
      const auto start = [&](const std::string& name, const std::function<void(Dice&)>& part) {
        actors.emplace_back([=, this, number = actors.size()] { Play(name, number + 1, part); });
      };
      for (int writer = 0; writer < kFirstRank; ++writer)
        start("a trainer", [=, this](Dice& dice) { Train(dice, writer); });
      for (int rank = 0; rank < 2; ++rank)
        start("a rank", [=, this](Dice& dice) { TrainTogether(dice, rank); });
      start("the impatient trainer", [this](Dice& dice) { TrainImpatiently(dice); });
      start("the modelled trainer", [this](Dice& dice) { TrainBesideAModel(dice); });
      start("resharding", [this](Dice& dice) { Reshard(dice); });
      start("creating tables", [this](Dice& dice) { CreateTables(dice); });
      start("saving", [this](Dice& dice) { SaveAndScan(dice); });
      Play("inflicting faults", 0, [this](Dice& dice) { InflictFaults(dice); });
      stopping_ = true;
    }
    if (!failed_) Play("the last check", 0, [this](Dice& /*dice*/) { CheckAndStop(); });
    MutexLock lock(mutex_);
    std::cout << absl::StrJoin(counts_, ", ", absl::PairFormatter(" ")) << std::endl;
    return failure_;
  }

 private:
  // Optimizer state and the rows' ages must travel too.
  const TableSpec modelled_ = {
      .name = "modelled", .rows = 2000, .dim = 5, .optimizer = SparseAdam{}, .grow = true};

  bool has_two_copies() const { return flags_.replicas == 2; }

  Words FlagsOfCopies(size_t shard) const {
    if (!has_two_copies()) return {};
    return {"--replicas=2", "--name=chaos", "--etcd=" + store_->endpoint(),
            "--lease=" + absl::FormatDuration(flags_.lease),
            absl::StrCat("--zone=zone-", shard % flags_.zones)};
  }

  void Play(const std::string& name, uint64_t number, const std::function<void(Dice&)>& part) {
    const InterruptScope scope([this] { return failed_.load(); });
    Dice dice(flags_.seed * 100 + number);
    try {
      part(dice);
    } catch (const std::exception& error) {
      MutexLock lock(mutex_);
      if (failed_.exchange(true)) return;
      failure_ = absl::StrCat(name, ", after ", Elapsed(), ": ", error.what());
      stopping_ = true;
    }
  }

  std::string Elapsed() const {
    return absl::FormatDuration(absl::Trunc(absl::Now() - start_, absl::Milliseconds(1)));
  }

  void Count(const std::string& what, int64_t times = 1) {
    MutexLock lock(mutex_);
    counts_[what] += times;
  }

  void Log(const std::string& what) const {
    if (flags_.verbose != 0) std::cerr << absl::StrCat(Elapsed(), " ", what, "\n");
  }

  // Whether to go on.
  bool Rest(int64_t times = 1) const {
    const Deadline until = After(absl::Milliseconds(flags_.rest_ms * times));
    while (!stopping_ && Clock::now() < until)
      absl::SleepFor(std::min(Until(until), absl::Milliseconds(50)));
    return !stopping_;
  }

  Client Connect(Transport transport = Transport::kAuto) const {
    return Must(Client::Connect(addresses_, {.timeout = kPatience, .transport = transport}));
  }

  std::vector<Table> OpenShared(const Client& client) const {
    std::vector<Table> tables;
    for (const Ledger& ledger : ledgers_)
      tables.push_back(Must(client.OpenTable(ledger.spec().name)));
    return tables;
  }

  // Updates the shared tables through `send`, and reads the same rows back.
  absl::Status Step(Dice& dice, int writer, const std::vector<Table>& tables,
                    const std::function<absl::Status(const std::vector<UpdateItem>&)>& send) {
    std::deque<Ids> rows;
    std::deque<Ids> ids;
    std::deque<Floats> gradients;
    std::vector<UpdateItem> items;
    for (size_t i = 0; i < tables.size(); ++i) {
      rows.push_back(dice.Batch(flags_.rows));
      items.push_back({tables[i], ids.emplace_back(ledgers_[i].IdsOf(rows[i])),
                       gradients.emplace_back(ledgers_[i].Begin(writer, rows[i]))});
    }
    absl::Status status = send(items);
    for (size_t i = 0; i < tables.size(); ++i) ledgers_[i].End(writer, rows[i], status);
    for (size_t i = 0; i < tables.size() && status.ok(); ++i)
      status = ledgers_[i].CheckLookup(tables[i], rows[i]);
    return status;
  }

  void Train(Dice& dice, int writer) {
    const Client client = Connect(kEveryTransport[writer % 3]);
    const std::vector<Table> tables = OpenShared(client);
    while (Rest()) {
      Require(
          Step(dice, writer, tables, [&](const auto& items) { return client.UpdateMany(items); }));
      Count("steps");
    }
  }

  void TrainTogether(Dice& dice, int rank) {
    const Client client = Connect(rank == 0 ? Transport::kAuto : Transport::kGrpc);
    const std::vector<Table> tables = OpenShared(client);
    const Group group = Must(client.JoinGroup("chaos", {rank, 2, Reduce::kSum}));
    for (int64_t round = 1;; ++round) {
      const bool goes_on = Rest();
      if (MutexLock lock(mutex_); round > counts_["group steps"]) {
        if (!goes_on) return;
        ++counts_["group steps"];  // So the other rank takes this step too.
      }
      Require(Step(dice, kFirstRank + rank, tables,
                   [&](const auto& items) { return group.UpdateMany(items); }));
    }
  }

  // Gives up on slow calls. A write that it is told has changed nothing must never show.
  void TrainImpatiently(Dice& dice) {
    const auto tolerate = [&](const absl::Status& status) {
      if (!IsTransient(status)) Require(status);
      Count(status.ok() ? "steps" : "steps given up");
    };
    while (Rest()) {
      const absl::StatusOr<Client> client = Client::Connect(addresses_, {absl::Milliseconds(150)});
      const absl::StatusOr<Table> table =
          client.ok() ? client->OpenTable(ledgers_[0].spec().name) : client.status();
      if (!table.ok()) tolerate(table.status());
      for (int step = 0; table.ok() && step < 200 && Rest(); ++step) {
        tolerate(Step(dice, kImpatient, {*table},
                      [&](const auto& items) { return client->UpdateMany(items); }));
      }
    }
  }

  void TrainBesideAModel(Dice& dice) {
    const Client client = Connect();
    const Table table = Must(client.OpenTable(modelled_.name));
    Node calm(flags_, "", false);
    SnapshotSaves saves(client, Must(Client::Connect({calm.address()}, {kPatience})),
                        modelled_.name, ledgers_[0], flags_.replicas);
    const auto read = [&](const Ids& ids) {
      Floats rows(ids.size() * table.dim());
      Require(table.Lookup(ids, absl::MakeSpan(rows)));
      return rows;
    };
    const auto expect = [&](bool same, const std::string& what) {
      if (!same)
        throw std::runtime_error("wrong rows in table modelled: the model has other " + what);
    };
    const Ids all = Range(table.rows());
    ReferenceTable model(modelled_, read(all));
    for (int saves_due = 0; Rest();) {
      // In bursts, since a move between two saves makes the second whole.
      for (const std::string& outcome : saves.CheckIfEnded()) Count(outcome);
      if (saves.is_idle() && dice.OneIn(20)) saves_due = SnapshotSaves::kMostAtOnce;
      if (saves_due > 0 && (saves.is_idle() || dice.OneIn(2))) {
        saves.Start(model);
        --saves_due;
      }
      const Ids ids = dice.Batch(table.rows());
      Floats values(ids.size() * table.dim());
      for (float& value : values) value = static_cast<float>(dice.Below(65) - 32) / 8;
      if (dice.OneIn(6)) {
        expect(Must(table.Delete(ids)) == model.Delete(ids), "rows to delete");
      } else if (dice.OneIn(30)) {
        expect(Must(table.Evict(40)) == model.Evict(40), "rows to evict");
      } else if (dice.OneIn(6)) {
        Require(table.Assign(ids, values));
        model.Assign(ids, values);
      } else {
        Require(table.Update(ids, values));
        model.Update(ids, values, std::nullopt);
      }
      expect(read(ids) == model.Lookup(ids), "weights");
      Count("modelled steps");
    }
    expect(read(all) == model.weights(), "weights");
    Require(table.Refresh());
    expect(table.stored_rows() == std::ssize(model.Written()), "rows stored");
    expect(table.step() == model.step(), "steps");
    calm.Stop();
  }

  void Reshard(Dice& dice) {
    const Client client = Connect();
    for (int turn = 0; Rest(25); ++turn) {
      const int64_t spare = std::ssize(wanted_) - flags_.replicas;
      const bool adds = spare == 0 || (wanted_.size() < addresses_.size() &&
                                       (turn < 2 ? turn == 0 : dice.OneIn(2)));
      Words chosen = dice.Shuffled(addresses_);
      std::erase_if(chosen, [&](const std::string& one) { return wanted_.contains(one) == adds; });
      if (!adds && (turn < 2 || dice.OneIn(2))) {
        const Layout layout =
            Must(internal::JoinCluster(addresses_, PlainNetwork(), kPatience)).layout;
        const std::string& coordinator = layout.members[layout.coordinator].address;
        std::partition(chosen.begin(), chosen.end(), [&](auto& one) { return one == coordinator; });
        Count("coordinators removed");
      }
      chosen.resize(1 + dice.Below(std::min<int64_t>(adds ? std::ssize(chosen) : spare, 2)));
      Change(client, adds, chosen, dice.OneIn(3) ? dice.UpTo(150) : kLongestWait);
      const Words found = client.addresses();
      for (const std::string& address : chosen) {
        if (adds) wanted_.insert(address);
        if (!adds) wanted_.erase(address);
        // With two copies a fault may have dropped it again. The last check sees that it returns.
        if ((std::ranges::count(found, address) > 0) != adds && !(adds && has_two_copies()))
          throw std::runtime_error(absl::StrCat(address, " was not ", adds ? "added" : "removed"));
      }
      Count(adds ? "additions" : "removals");
    }
  }

  // Runs it until it is done, having interrupted it after `allowed`.
  void Change(const Client& client, bool adds, const Words& shards, absl::Duration allowed) {
    for (Deadline until = After(allowed); !failed_; until = Deadline::max()) {
      Log(absl::StrCat(adds ? "add " : "remove ", absl::StrJoin(shards, ",")));
      const InterruptScope scope([&] { return failed_ || Clock::now() > until; });
      const absl::StatusOr<int64_t> moved =
          adds ? client.AddShards(shards) : client.RemoveShards(shards);
      Log(moved.status().ToString());
      if (moved.ok()) return Count("partitions moved", *moved);
      const auto says = [&](const char* words) {
        return absl::StrContains(moved.status().message(), words);
      };
      if (has_two_copies() && !adds && says("two copies need two shards")) {
        absl::SleepFor(flags_.lease / 4);  // One that is to stay has been dropped, and will return.
      } else if (!absl::IsCancelled(moved.status()) && !(adds && says("add it again"))) {
        Require(moved.status());  // A blank shard saves nothing, so it comes back as another.
      }
      Count("reshards run again");
    }
  }

  // Each time through a new client.
  void CreateTables(Dice& dice) {
    std::deque<Ledger> made;
    const Ids rows = Range(300);
    for (int number = 0; Rest(50); ++number) {
      const Client client = Connect();
      Ledger& ledger =
          made.emplace_back(absl::StrCat("extra-", number), rows.size(), dice.OneIn(2));
      const Table table = Must(client.CreateTable(ledger.spec()));
      Require(table.Update(ledger.IdsOf(rows), ledger.Begin(0, rows)));
      ledger.End(0, rows, absl::OkStatus());
      for (const Ledger& one : made)
        Require(one.CheckLookup(Must(client.OpenTable(one.spec().name)), rows));
      Count("tables created");
      if (made.size() < 3) continue;
      Require(client.DropTable(made.front().spec().name));
      made.pop_front();
    }
  }

  // Checks each checkpoint by restoring it on a shard that is left in peace.
  void SaveAndScan(Dice& dice) {
    const ScratchDirectory checkpoint;
    Node calm(flags_, "", false);
    const Client restorer = Must(Client::Connect({calm.address()}, {kPatience}));
    const Client client = Connect();
    const Ids rows = Range(flags_.rows);
    while (Rest(100)) {
      const Ledger& ledger = ledgers_[dice.Below(2)];
      const Ledger::Counts least = ledger.Acknowledged(rows);
      Require(client.Save(checkpoint.path(), {.tables = Words{ledger.spec().name}}));
      const Ledger::Counts most = ledger.Sent(rows);
      Require(restorer.Restore(checkpoint.path()).status());
      Floats values(rows.size() * Ledger::kDim);
      Require(Must(restorer.OpenTable(ledger.spec().name))
                  .Lookup(ledger.IdsOf(rows), absl::MakeSpan(values)));
      ledger.Check(rows, values, least, most);
      ledger.CheckScan(Must(client.OpenTable(ledger.spec().name)));
      Count("saves");
    }
    calm.Stop();
  }

  // On a slow machine a short run goes on until everything has happened once.
  bool HasDoneEnough() {
    MutexLock lock(mutex_);
    Words needed = {"steps",    "group steps",      "modelled steps", "additions",
                    "removals", "tables created",   "saves",          "restarts",
                    "freezes",  "incremental saves"};
    if (has_two_copies())
      needed.insert(needed.end(), Outages::kKinds.begin(), Outages::kKinds.end());
    for (const std::string& what : needed) {
      if (counts_[what] == 0) return false;
    }
    return absl::Now() - start_ >= absl::Seconds(flags_.seconds);
  }

  // Returns how long the fault is to last.
  absl::Duration Inflict(Dice& dice, Node& node, const std::string& fault) {
    // Now and then for longer than anyone waits before trying again, or before abandoning a move.
    const bool is_long = flags_.seconds >= 30 && dice.OneIn(25);
    const absl::Duration length = dice.UpTo(is_long ? 6000 : 250);
    std::optional<LossyProxy>& proxy = node.proxy();
    if (fault == "restarts") {
      node.Stop();
    } else if (fault == "freezes") {
      node.Freeze();
    } else if (!proxy) {
      return absl::ZeroDuration();
    } else if (fault == "resets") {
      proxy->ResetConnections();
    } else if (fault == "request delays") {
      proxy->DelayRequests(length);
    } else if (fault == "reply delays") {
      proxy->DelayReplies(length);
    } else if (is_long || dice.OneIn(8)) {  // Each such loss costs its caller over a second.
      proxy->Lose(static_cast<int>(20 + dice.Below(50)), LossyProxy::Loss::kSilence);
    } else {
      proxy->Lose(static_cast<int>(3 + dice.Below(20)), LossyProxy::Loss::kReset);
    }
    Log(absl::StrCat(node.address(), " ", fault, " for ", absl::FormatDuration(length)));
    Count(fault);
    return length;
  }

  void InflictFaults(Dice& dice) {
    std::vector<Deadline> heal_at(nodes_.size());
    Outages outages(flags_, nodes_, [this](const std::string& what) { Log(what); });
    Deadline outage_at = has_two_copies() ? After(2 * flags_.lease) : Deadline::max();
    for (Words deck; !failed_ && !HasDoneEnough(); absl::SleepFor(dice.UpTo(30))) {
      const Deadline now = Clock::now();
      for (size_t i = 0; i < nodes_.size(); ++i) {
        if (heal_at[i] < now) nodes_[i].Heal();
      }
      if (outage_at < now) {  // It waits for the other faults to end.
        if (std::ranges::max(heal_at) >= now) continue;
        Count(outages.InflictOne(dice));
        outage_at = After(flags_.lease + dice.UpTo(2 * flags_.lease));
        continue;
      }
      const size_t victim = dice.Below(std::ssize(nodes_));
      if (!dice.OneIn(5) || Clock::now() < heal_at[victim]) continue;
      if (deck.empty()) {
        deck = dice.Shuffled(Words{"restarts", "freezes", "resets", "request delays",
                                   "reply delays", "lossy spells", "lossy spells"});
      }
      nodes_[victim].Heal();
      heal_at[victim] = After(Inflict(dice, nodes_[victim], deck.back()));
      deck.pop_back();
    }
    for (Node& node : nodes_) {
      node.Heal();
      if (node.proxy()) Count("replies lost", node.proxy()->lost_replies());
    }
    last_heal_ = std::ranges::max(heal_at);
  }

  // Nothing is in flight, so only the impatient trainer's counts have any leeway.
  void CheckAndStop() {
    const std::vector<Table> tables = OpenShared(Connect());
    for (size_t i = 0; i < tables.size(); ++i) {
      Require(ledgers_[i].CheckLookup(tables[i], Range(flags_.rows)));
      ledgers_[i].CheckScan(tables[i]);
    }
    if (has_two_copies()) return StopAndCompareCopies();
    for (Node& node : nodes_) node.Stop();
  }

  // Without the store no shard can give its copies away, so each saves all that it has.
  void StopAndCompareCopies() {
    std::this_thread::sleep_until(last_heal_);  // A write that was given up may be on its way.
    Count("failovers", AwaitProtection(addresses_, flags_.lease, wanted_).failovers);
    store_.reset();
    for (Node& node : nodes_) node.AskToStop();
    std::vector<std::filesystem::path> directories;
    for (Node& node : nodes_) {
      node.AwaitStop();
      directories.push_back(node.data_directory());
    }
    Count("rows compared", CompareSavedCopies(directories));
  }

  const Flags flags_;
  const absl::Time start_ = absl::Now();
  std::unique_ptr<LocalStore> store_;  // With two copies.
  std::deque<Node> nodes_;
  Words addresses_;
  std::set<std::string> wanted_;  // The members by now. Only resharding uses it while that runs.
  Deadline last_heal_;
  std::array<Ledger, 2> ledgers_ = {Ledger("dense", flags_.rows, false),
                                    Ledger("growing", flags_.rows, true)};
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;

  Mutex mutex_;
  std::map<std::string, int64_t> counts_ ABSL_GUARDED_BY(mutex_);
  std::string failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace embank::test

int main(int argc, char** argv) try {
  const auto flags = embank::test::ParseFlags({argv + 1, argv + argc});
  if (!flags) {
    std::cerr << embank::test::kUsage;
    return 2;
  }
  std::cout << "seed " << flags->seed;
  if (flags->replicas == 2) std::cout << ", zones " << flags->zones;
  std::cout << std::endl;
  const std::string failure = embank::test::Chaos(*flags).Run();
  std::cout << (failure.empty() ? "PASSED" : "FAILED: " + failure) << std::endl;
  return failure.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << "FAILED to start: " << error.what() << std::endl;
  return 1;
}
