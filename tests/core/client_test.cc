// The client's retries and its groups, over a network that loses and breaks their calls.
#include <atomic>
#include <cmath>
#include <functional>
#include <future>
#include <numeric>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <embank/client.h>
#include <embank/group.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/wire/methods.h"
#include "tests/core/fake_network.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

using testing::Each;

class OverAFakeNetwork : public testing::Test {
 protected:
  static constexpr size_t kShards = 2;  // A third is blank. Its share is 10 of the 32 partitions.
  static constexpr int64_t kTableRows = 48;

  OverAFakeNetwork() { std::iota(ids_.begin(), ids_.end(), 0); }
  ~OverAFakeNetwork() override { network_.SetFates(); }

  Table CreateTable(const Optimizer& optimizer = SGD{1}) {
    return Must(network_.Connect(kShards).CreateTable(
        {.name = "t", .rows = kTableRows, .dim = 1, .init = Constant{0}, .optimizer = optimizer}));
  }

  static std::vector<float> Filled(float value) { return std::vector<float>(kTableRows, value); }

  std::vector<float> ValuesOf(const Table& table) const {
    std::vector<float> values(kTableRows);
    EXPECT_OK(table.Lookup(ids_, absl::MakeSpan(values)));
    return values;
  }

  // A shortcut is never silent, because a call would wait there until its timeout.
  void DisturbCallsOf(std::string_view method, std::vector<Fate> fates) {
    network_.SetFates(
        [=, this, random = std::minstd_rand(1)](const FakeNetwork::Sent& sent) mutable {
          if (sent.method != method || random() % 2 == 0) return Fate::kAnswered;
          ++disturbed_;
          return sent.on_shortcut ? Fate::kBroken : fates[random() % fates.size()];
        });
  }

  static void InThreads(int count, const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  }

  std::vector<int64_t> ids_ = std::vector<int64_t>(kTableRows);
  std::atomic<int> disturbed_ = 0;
  FakeNetwork network_{kShards + 1};
};

using ClientRetries = OverAFakeNetwork;

TEST_F(ClientRetries, ApplyEachUpdateOnceWhenThreadsShareAClientAndConnectionsBreak) {
  const Table table = CreateTable();
  DisturbCallsOf(wire::kUpdate, {Fate::kRefused, Fate::kBroken});
  InThreads(4, [&](int /*thread*/) {
    for (int step = 0; step < 10; ++step) EXPECT_OK(table.Update(ids_, Filled(-1)));
  });
  EXPECT_GT(disturbed_, 20);
  EXPECT_THAT(ValuesOf(table), Each(40));
}

TEST_F(ClientRetries, RepeatACallThatGetsNoAnswerAndApplyItOnce) {
  CreateTable();
  // It repeats a call after an eighth of its timeout.
  const Table table = Must(network_.Connect(kShards, absl::Seconds(4)).OpenTable("t"));
  std::vector<Fate> fates = {Fate::kBroken, Fate::kReplyLost, Fate::kRequestLost, Fate::kAnswered};
  size_t attempts = 0;
  network_.SetFates([&](const FakeNetwork::Sent& sent) {
    if (sent.method != wire::kUpdate || sent.shard != 1) return Fate::kAnswered;
    EXPECT_EQ(sent.on_shortcut, attempts == 0);
    return fates[std::min(attempts++, fates.size() - 1)];
  });
  EXPECT_OK(table.Update(ids_, Filled(-1)));
  network_.SetFates();
  EXPECT_GE(attempts, fates.size());
  EXPECT_THAT(ValuesOf(table), Each(1));
}

TEST_F(ClientRetries, EndWithAnErrorThatNamesTheShardAndSaysWhetherItWasReached) {
  CreateTable();
  const Table table = Must(network_.Connect(kShards, absl::Seconds(1)).OpenTable("t"));
  const auto update_when = [&](Fate fate) {
    network_.SetFates([=](const auto& sent) { return sent.shard == 1 ? fate : Fate::kAnswered; });
    return table.Update(ids_, Filled(-1));
  };
  EXPECT_ERROR(update_when(Fate::kRefused), kUnavailable, "shard shard:2 cannot be reached");
  EXPECT_ERROR(update_when(Fate::kRequestLost), kDeadlineExceeded, "shard:2 did not answer");
}

TEST_F(ClientRetries, FollowPartitionsToANewShardWhileWritesRunInTheBackground) {
  const Table table = CreateTable();
  DisturbCallsOf(wire::kUpdate, {Fate::kRefused, Fate::kBroken});
  std::atomic<bool> has_grown = false;
  std::atomic<int> updates = 0;
  InThreads(3, [&](int thread) {
    if (thread == 0) {
      EXPECT_EQ(Must(network_.Connect(kShards).AddShards({FakeNetwork::AddressOf(kShards)})), 10);
      has_grown = true;
      return;
    }
    for (bool is_last = false; !is_last; ++updates) {
      is_last = has_grown;
      const std::vector<float> gradients = Filled(-1);
      EXPECT_OK(table.UpdateAsync(ids_, gradients).Wait());
      EXPECT_THAT(ValuesOf(table), Each(testing::Ge(1)));
    }
  });
  EXPECT_THAT(ValuesOf(table), Each(updates.load()));
}

TEST(HeldWrites, AreAppliedAndAnsweredOnlyWhenTheyAreLetThrough) {
  using Proceed = std::function<void(const absl::Status&)>;
  std::promise<Proceed> held;
  FakeNetwork network(1, [&](const Write& /*write*/, Proceed proceed) {
    std::exchange(held, {}).set_value(std::move(proceed));
  });
  const Table table = Must(network.Connect(1).CreateTable(
      {.name = "t", .rows = 4, .dim = 1, .init = Constant{0}, .optimizer = SGD{1}}));
  const std::vector<int64_t> ids = {2};
  const std::vector<float> gradient = {-1};
  const auto value = [&] {
    float row = -1;
    EXPECT_OK(table.Lookup(ids, {&row, 1}));
    return row;
  };

  for (const absl::Status& verdict : {absl::PermissionDeniedError("no"), absl::OkStatus()}) {
    std::future<Proceed> arrival = held.get_future();
    Pending update = table.UpdateAsync(ids, gradient);
    const Proceed proceed = arrival.get();
    EXPECT_EQ(value(), 0);
    EXPECT_FALSE(update.WaitFor(absl::ZeroDuration()));
    proceed(verdict);
    EXPECT_EQ(update.Wait().code(), verdict.code());
  }
  EXPECT_EQ(value(), 1);
}

class GroupRetries : public OverAFakeNetwork {
 protected:
  static constexpr int kRanks = 3;

  // The ranks' gradients add up to -6, and Adagrad's step then depends only on how many it has had.
  void Train(
      int steps, const std::function<void(int)>& before_step = [](int) {}) {
    CreateTable(Adagrad{.lr = 1});
    InThreads(kRanks, [&](int rank) {
      const Client client = network_.Connect(kShards);
      const Table table = Must(client.OpenTable("t"));
      const Group group = Must(client.JoinGroup("job", {.rank = rank, .world_size = kRanks}));
      double expected = 0;
      for (int step = 1; step <= steps; ++step) {
        if (rank == 0) before_step(step);
        ASSERT_OK(group.Update(table, ids_, Filled(-1.0f - rank)));
        expected += 1 / std::sqrt(step);
        EXPECT_THAT(ValuesOf(table), Each(testing::FloatNear(expected, 1e-4))) << "step " << step;
      }
    });
  }
};

TEST_F(GroupRetries, MakeOneStepOfAllRanksGradientsWhenConnectionsBreak) {
  DisturbCallsOf(wire::kUpdateTogether, {Fate::kRefused, Fate::kBroken});
  Train(12);
  EXPECT_GT(disturbed_, 20);
}

TEST_F(GroupRetries, MakeOneStepOfAllRanksGradientsWhilePartitionsMove) {
  DisturbCallsOf(wire::kUpdateTogether, {Fate::kBroken});
  std::jthread growth;
  Train(24, [&](int step) {
    if (step == 20) growth.join();
    if (step != 2) return;
    growth = std::jthread([&] {
      EXPECT_EQ(Must(network_.Connect(kShards).AddShards({FakeNetwork::AddressOf(kShards)})), 10);
    });
  });
}

}  // namespace
}  // namespace embank::test
