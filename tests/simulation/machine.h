#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/failover/node.h"
#include "tests/simulation/world.h"

namespace embank::failover::test {

// A partition's rows are the numbers of the writes that it has had, in order. So they are also its
// marks.
using Rows = std::vector<uint32_t>;

// One address, and the shard that runs there: a real Node, and around it what a shard's threads do,
// each step after a random while.
class Machine {
 public:
  using Machines = std::deque<Machine>;

  Machine(World& world, Machines& all, size_t partitions, std::string zone);

  const std::string& address() const { return address_; }
  Instance instance() const { return instance_; }
  bool is_running() const { return node_ != nullptr; }
  Node& node() { return *node_; }
  const Rows& rows(uint32_t partition) const { return rows_[partition]; }

  void Start();  // Blank, unless it has saved its rows.
  void Kill();
  void BeginStop();
  void SaveAndStop();
  void Freeze() { is_frozen_ = true; }
  void Thaw();

  // Runs `event` in the shard, later if that is frozen, and never if none runs.
  void Receive(World::Event event);

  // Null if it refuses.
  const Rows* Read(uint32_t partition);
  // Calls `acknowledge` once all of `partitions` have the write, if that comes about here.
  void Write(uint32_t write, std::vector<uint32_t> partitions, World::Event acknowledge);

 private:
  struct Body {
    uint32_t write;
    World::Event acknowledge;
    std::vector<Place> places = {};  // As they were numbered.
  };

  struct Link {
    Time next_beat = Time::min();
    uint64_t news = 0;
    uint64_t attempt = 0;  // Of the entry that it waits for, or 0.
  };

  Time Now() const;
  // As World::After and World::Send, for what ends with this shard's process.
  void Later(Time delay, World::Event event);
  World::Event InThisProcess(World::Event event);
  Machine* At(const std::string& address);
  Machine* Of(Instance member);

  void Tick();
  void Work();
  void SendBeats();
  void SendEntries();
  void Accept(const std::shared_ptr<Body>& body,
              const std::function<void(const Acceptance&)>& answer);
  void Apply();
  void DoDuty();
  void CallStore();
  void FillJoiner();
  void Ship(const Fill& fill, uint64_t sequence, std::optional<uint64_t> last, int tries);
  void EndFill(const Fill& fill, bool succeeded);
  void TakeShipment(const Fill& fill, uint64_t sequence, const Rows& rows,
                    std::optional<uint64_t> last,
                    const std::function<void(LocalCopies::Shipping)>& answer);

  World& world_;
  Machines& all_;
  const size_t index_;
  const std::string address_;
  const std::string zone_;

  Instance instance_ = 0;
  uint64_t process_ = 0;
  std::unique_ptr<Node> node_;
  std::optional<SavedCopies> saved_;
  std::vector<Rows> rows_;
  std::vector<bool> is_served_;
  int64_t speed_ = 1000;  // Of its clock, in thousandths.
  Time offset_ = {};
  bool is_frozen_ = false;
  std::vector<World::Event> held_;

  std::vector<Link> links_;  // By machine.
  uint64_t attempts_ = 0;
  uint64_t store_attempt_ = 0;  // Each is 0 while none is under way.
  uint64_t ship_attempt_ = 0;
  bool has_duty_ = false;
  int busy_ = 0;  // Steps that a stop waits for.
};

}  // namespace embank::failover::test
