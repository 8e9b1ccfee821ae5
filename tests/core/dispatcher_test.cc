#include "server/rpc/dispatcher.h"

#include <deque>
#include <future>
#include <string>
#include <thread>
#include <utility>

#include <embank/limits.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"
#include "server/roles/training.h"
#include "tests/core/fake_cluster.h"

namespace embank::test {
namespace {

using testing::HasSubstr;

constexpr TransportTraits kWide{
    .label = "wide", .name = "a wide pipe", .needs_admission = true, .carries_every_method = true};
constexpr TransportTraits kNarrow{.label = "narrow",
                                  .name = "a narrow pipe",
                                  .needs_admission = false,
                                  .carries_every_method = false};

constexpr TransportTraits kPolled{.label = "polled",
                                  .name = "a polled pipe",
                                  .needs_admission = false,
                                  .carries_every_method = true,
                                  .shares_threads = true};

// A call whose transport is the test.
class ScriptedCall final : public IncomingCall {
 public:
  struct Ending {
    absl::Status status;
    std::thread::id thread = std::this_thread::get_id();
  };

  using IncomingCall::IncomingCall;

  bool is_asked_for_request() const { return is_asked_for_request_; }

  Ending Run(const google::protobuf::MessageLite& request) {
    if (is_asked_for_request_) Dispatch(Request{wire::Encode(request)});
    Ending ending = ending_.get_future().get();
    End();
    return ending;
  }

 private:
  void ReadRequest() override { is_asked_for_request_ = true; }
  absl::Status SendReply(const wire::Message& /*reply*/) override {
    SendError(absl::OkStatus());
    return absl::OkStatus();
  }
  void SendError(const absl::Status& error) override { ending_.set_value({error}); }

  bool is_asked_for_request_ = false;
  std::promise<Ending> ending_;
};

class Dispatching : public testing::Test {
 protected:
  ScriptedCall& Begin(const TransportTraits& transport, const char* path,
                      Rights rights = Rights::kAll, int64_t bytes = 0) {
    ScriptedCall& call = calls_.emplace_back(dispatcher_, transport);
    call.Begin({path, rights, bytes});
    return call;
  }

  v1::ClaimRequest Claim() const {
    v1::ClaimRequest request;
    request.set_instance(cluster_.members[0].instance);
    request.set_generation(7);
    return request;
  }

  FakeCluster cluster_{{1 << 20}, [](auto, auto, const auto& deliver) { return deliver(); }};
  Training role_{cluster_.shards[0], cluster_.coordinators[0]};
  Metrics metrics_{"1"};
  std::deque<ScriptedCall> calls_;  // They outlive the dispatcher's threads.
  Dispatcher dispatcher_{
      {cluster_.shards[0], cluster_.coordinators[0], role_}, Guard({}), metrics_, kMaxRequestBytes};
};

TEST_F(Dispatching, AnswersADataCallOnItsOwnThreadAndCountsItUnderItsTransport) {
  const auto [status, thread] = Begin(kNarrow, wire::kDescribe).Run(v1::DescribeRequest());
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_EQ(thread, std::this_thread::get_id());
  EXPECT_THAT(metrics_.Text(),
              HasSubstr(R"(embank_calls_total{code="OK",method="Describe",transport="narrow"} 1)"));
}

TEST_F(Dispatching, AnswersAControlCallFromAnotherThread) {
  const auto [status, thread] = Begin(kWide, wire::kClaim).Run(Claim());
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_NE(thread, std::this_thread::get_id());
  EXPECT_EQ(cluster_.shards[0].phase(), Phase::kForming);
}

TEST_F(Dispatching, ASharedThreadRunsOnlySmallCallsThatNeitherSleepNorCompleteARound) {
  const auto stays = [&](const TransportTraits& transport, const char* path, int64_t bytes) {
    return Begin(transport, path, Rights::kAll, bytes).Run(v1::DescribeRequest()).thread ==
           std::this_thread::get_id();
  };
  EXPECT_TRUE(stays(kPolled, wire::kUpdate, 100));
  EXPECT_FALSE(stays(kPolled, wire::kLookup, 1 << 20));
  EXPECT_FALSE(stays(kPolled, wire::kUpdateTogether, 100));
  cluster_.shards[0].committer().set_delay(std::chrono::milliseconds(2));
  EXPECT_FALSE(stays(kPolled, wire::kUpdate, 100));
  EXPECT_TRUE(stays(kPolled, wire::kLookup, 100));
  EXPECT_TRUE(stays(kNarrow, wire::kUpdate, 1 << 20));
}

TEST_F(Dispatching, RefusesWhatATransportDoesNotCarry) {
  EXPECT_EQ(Begin(kNarrow, wire::kClaim).Run(Claim()).status,
            absl::UnimplementedError(R"(no method "/embank.v1.Shard/Claim" on a narrow pipe)"));
}

TEST_F(Dispatching, AShardWithoutATokenServesACallerWithOneButDoesNotJoinIt) {
  const Rights rights = dispatcher_.guard().RightsOf("Bearer secret");
  EXPECT_EQ(Begin(kWide, wire::kDescribe, rights).Run(v1::DescribeRequest()).status,
            absl::OkStatus());
  ScriptedCall& claim = Begin(kWide, wire::kClaim, rights);
  EXPECT_FALSE(claim.is_asked_for_request());
  EXPECT_EQ(claim.Run(Claim()).status.code(), absl::StatusCode::kUnauthenticated);
}

TEST_F(Dispatching, OnlyATransportThatNeedsAdmissionWaitsForMemory) {
  const auto begin_large = [&](const TransportTraits& transport) -> ScriptedCall& {
    return Begin(transport, wire::kDescribe, Rights::kAll, kMaxRequestBytes);
  };
  ScriptedCall& first = begin_large(kWide);
  ScriptedCall& second = begin_large(kWide);
  ScriptedCall& abandoned = begin_large(kWide);
  EXPECT_TRUE(begin_large(kNarrow).is_asked_for_request());
  EXPECT_FALSE(second.is_asked_for_request());
  EXPECT_TRUE(abandoned.NoteCallerGone());
  EXPECT_EQ(first.Run(v1::DescribeRequest()).status, absl::OkStatus());
  ASSERT_TRUE(second.is_asked_for_request());
  EXPECT_EQ(second.Run(v1::DescribeRequest()).status, absl::OkStatus());
  EXPECT_FALSE(abandoned.is_asked_for_request());
  EXPECT_EQ(metrics_.admission().in_flight_bytes, 0);
}

}  // namespace
}  // namespace embank::test
