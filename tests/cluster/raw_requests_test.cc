// Requests built with plain protobuf and sent straight to a shard, as another language would.
#include <cmath>
#include <limits>
#include <random>

#include "client/routing/cluster.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

template <typename T>
std::string Pack(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

class Raw : public testing::Test {
 protected:
  absl::StatusOr<std::string> Send(const char* method, const std::string& bytes) {
    const auto copy = std::make_shared<std::string>(bytes);
    wire::Call call{&endpoint_, {{std::as_bytes(std::span(*copy))}, copy}};
    wire::CallAll(method, {&call, 1},
                  {.timeout = absl::Seconds(30), .repeat = wire::Repeat::kNever});
    if (!call.reply.ok()) return call.reply.status();
    std::string reply(call.reply->size(), '\0');
    wire::ArrayReader(call.reply->fragments).CopyTo(reply.data(), reply.size());
    return reply;
  }

  absl::StatusOr<std::string> Send(const char* method, const google::protobuf::Message& request) {
    return Send(method, request.SerializeAsString());
  }

  ShardReport Describe() {
    v1::DescribeReply reply;
    EXPECT_TRUE(reply.ParseFromString(Must(Send(wire::kDescribe, v1::DescribeRequest()))));
    return Must(wire::FromProto(reply));
  }

  template <typename Request>
  Request About(const Ids& ids, const Ids& offsets = {}, const Floats& weights = {}) {
    Request request;
    request.set_generation(report_.layout->generation);
    v1::Part& part = *request.add_parts();
    part.set_table_id(report_.tables[0].entry.id);
    part.set_id_count(ids.size());
    part.set_bag_count(offsets.size());
    part.set_weighted(!weights.empty());
    part.set_step(1);
    request.set_ids(Pack(ids));
    request.set_offsets(Pack(offsets));
    request.set_weights(Pack(weights));
    return request;
  }

  v1::WriteRequest Write(const Ids& ids, const Floats& values, const Ids& offsets = {},
                         const Floats& weights = {}) {
    auto request = About<v1::WriteRequest>(ids, offsets, weights);
    request.set_writer(1);
    request.set_sequence(++sequence_);
    request.set_values(Pack(values));
    return request;
  }

  // Sends a valid update after `spoil` has changed it.
  absl::Status Spoiled(const std::function<void(v1::WriteRequest&, v1::Part&)>& spoil) {
    v1::WriteRequest request = Write({0, 1}, {1, 1, 1, 1});
    spoil(request, *request.mutable_parts(0));
    return Send(wire::kUpdate, request).status();
  }

  TestCluster cluster_{1, {"--memory-limit", "10MB"}};
  Client client_ = cluster_.Connect();
  Table table_ = Must(client_.CreateTable(Counter("t", 3, 2)));
  wire::Endpoint endpoint_{cluster_[0].address(), PlainNetwork()};
  ShardReport report_ = Describe();
  uint64_t sequence_ = 0;
};

TEST_F(Raw, UnsortedAndRepeatedIdsWork) {
  ASSERT_OK(Send(wire::kAssign, Write({2, 0, 2}, {9, 9, 1, 2, 5, 6})));
  ASSERT_OK(Send(wire::kUpdate, Write({2, 1, 2}, {1, 1, -3, -4, 1, 1})));
  EXPECT_THAT(AllRows(table_), ElementsAre(1, 2, 3, 4, 3, 4));

  v1::LookupReply reply;
  ASSERT_TRUE(
      reply.ParseFromString(Must(Send(wire::kLookup, About<v1::LookupRequest>({1, 0, 1})))));
  EXPECT_EQ(reply.values(), Pack(Floats{3, 4, 1, 2, 3, 4}));
  ASSERT_TRUE(reply.ParseFromString(
      Must(Send(wire::kLookup, About<v1::LookupRequest>({0, 1, 2}, {0, 1, 1, 3}, {2, 1, 1})))));
  EXPECT_EQ(reply.values(), Pack(Floats{2, 4, 0, 0, 6, 8, 0, 0}));
}

TEST_F(Raw, ARepeatedOrLateWriteIsSkipped) {
  const v1::WriteRequest assign = Write({0}, {5, 5});
  const v1::WriteRequest update = Write({0}, {1, 1});
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(Send(wire::kAssign, assign));
    ASSERT_OK(Send(wire::kUpdate, update));
    ASSERT_OK(Send(wire::kUpdate, update));
  }
  ASSERT_OK(Send(wire::kAssign, assign));
  EXPECT_THAT(Rows(table_, {0}), Each(4));
}

#define EXPECT_REFUSED(change, ...)                                                          \
  EXPECT_ERROR(                                                                              \
      Spoiled([&]([[maybe_unused]] auto& request, [[maybe_unused]] auto& part) { change; }), \
      __VA_ARGS__)

TEST_F(Raw, WrongLengthsAndOverflowingSizesAreRefused) {
  constexpr uint32_t kHuge = std::numeric_limits<uint32_t>::max();
  EXPECT_REFUSED(request.mutable_ids()->pop_back(), kInvalidArgument, "ids has 15 bytes");
  EXPECT_REFUSED(request.mutable_values()->pop_back(), kInvalidArgument, "values has 15 bytes");
  EXPECT_REFUSED(request.mutable_values()->append(8, 0), kInvalidArgument, "values has 24 bytes");
  EXPECT_REFUSED(request.set_offsets("x"), kInvalidArgument, "offsets has 1 bytes");
  EXPECT_REFUSED(request.set_weights("x"), kInvalidArgument, "weights has 1 bytes");
  EXPECT_REFUSED(part.set_id_count(3), kInvalidArgument, "call for 24");
  EXPECT_REFUSED(part.set_id_count(kHuge), kInvalidArgument, "over the limit of 1048576");
  EXPECT_REFUSED(part.set_id_count((1U << 29) + 2), kInvalidArgument, "over the limit");
  EXPECT_REFUSED(part.set_bag_count(kHuge), kInvalidArgument, "over the limit");
  EXPECT_REFUSED(part.set_weighted(true), kInvalidArgument, "no bags");
  EXPECT_REFUSED(while (request.parts_size() < 1025) request.add_parts(), kInvalidArgument,
                 "parts");
  EXPECT_REFUSED(request.mutable_values()->resize(kMaxRequestBytes), kResourceExhausted, "larger");
  EXPECT_THAT(AllRows(table_), Each(0));
}

TEST_F(Raw, BadContentsAreRefused) {
  EXPECT_REFUSED(request.set_generation(0), kInvalidArgument, "generation");
  EXPECT_REFUSED(request.set_generation(1), kDataLoss, "lost its rows");
  EXPECT_REFUSED(request.set_values_dtype(static_cast<v1::TableSpec::DType>(2)), kInvalidArgument,
                 "dtype");
  EXPECT_REFUSED(request.set_writer(0), kInvalidArgument, "writer");
  EXPECT_REFUSED(request.set_sequence(0), kInvalidArgument, "sequence");
  EXPECT_REFUSED(part.set_table_id(1), kNotFound, "no such table");
  EXPECT_REFUSED(part.set_step(0), kInvalidArgument, "step");
  EXPECT_REFUSED(part.set_step(std::numeric_limits<int64_t>::max()), kInvalidArgument, "step");
  EXPECT_REFUSED(part.set_lr(NAN), kInvalidArgument, "lr");
  EXPECT_REFUSED(request.add_parts()->set_table_id(part.table_id()), kInvalidArgument, "one part");

  const auto update = [&](const v1::WriteRequest& request) { return Send(wire::kUpdate, request); };
  EXPECT_ERROR(update(Write({0, 0, 3}, Floats(6, 1))), kOutOfRange, "ID 3 at position 2");
  EXPECT_ERROR(update(Write({0, 1}, {1, 1, 1, NAN})), kInvalidArgument, "NaN at position 1");
  EXPECT_ERROR(update(Write({0, 1, 1}, Floats(6, 3e38))), kInvalidArgument, "ID 1", "infinity");
  EXPECT_ERROR(update(Write({0}, {1, 1}, {0}, {NAN})), kInvalidArgument, "weight NaN");
  EXPECT_ERROR(Send(wire::kAssign, Write({0}, {1, 1}, {0})), kInvalidArgument, "bags");
  for (const Ids& offsets :
       std::vector<Ids>{{1}, {-1}, {0, 3}, {0, 2, 1}, {0, INT64_MIN}, {0, INT64_MAX}}) {
    EXPECT_ERROR(Send(wire::kLookup, About<v1::LookupRequest>({0, 1}, offsets)), kInvalidArgument,
                 "offset");
  }
  EXPECT_ERROR(Send("/embank.v1.Shard/Nothing", ""), kUnimplemented, "Nothing");
  EXPECT_THAT(AllRows(table_), Each(0));
}

TEST_F(Raw, ASmallRequestForAHugeReplyIsRefused) {
  ASSERT_OK(client_.CreateTable(Counter("t", 1, kMaxDim), {.replace = true}));
  report_ = Describe();
  EXPECT_ERROR(Send(wire::kLookup, About<v1::LookupRequest>(Ids(100'000, 0))), kInvalidArgument,
               "bytes of rows");
  EXPECT_ERROR(Send(wire::kLookup, About<v1::LookupRequest>({}, Ids(100'000, 0))), kInvalidArgument,
               "bytes of rows");
}

TEST_F(Raw, BadRequestsAboutStoredRowsAreRefused) {
  EXPECT_ERROR(Send(wire::kDelete, Write({0}, {})), kInvalidArgument, "grow");
  const Table table = Must(client_.CreateTable(Counter("t", kAnyKey, 2), {.replace = true}));
  report_ = Describe();
  ASSERT_OK(table.Update({-1}, {1, 1}));
  EXPECT_ERROR(Send(wire::kDelete, Write({-1}, {1, 1})), kInvalidArgument, "values has 8 bytes");
  EXPECT_ERROR(Send(wire::kDelete, Write({-1}, {}, {0})), kInvalidArgument, "without bags");
  v1::ScanRequest scan;
  scan.set_generation(report_.layout->generation);
  scan.set_table_id(table.id());
  EXPECT_ERROR(Send(wire::kScan, scan), kInvalidArgument, "at least one");
  scan.set_most(UINT32_MAX);
  EXPECT_ERROR(Send(wire::kScan, scan), kInvalidArgument, "over the limit");
  scan.set_most(1000);
  v1::ScanReply reply;
  ASSERT_TRUE(reply.ParseFromString(Must(Send(wire::kScan, scan))));
  EXPECT_EQ(reply.ids() + reply.values(), Pack(Ids{-1}) + Pack(Floats{-1, -1}));
  scan.mutable_from()->set_partition(UINT32_MAX);
  ASSERT_TRUE(reply.ParseFromString(Must(Send(wire::kScan, scan))));
  EXPECT_EQ(reply.ids(), "");
}

TEST(RawRouting, AnIdOfAnotherShardIsRefused) {
  const TestCluster cluster(2);
  ASSERT_OK(cluster.Connect().CreateTable(Counter("t", 4, 1)));
  const internal::Endpoints shards =
      Must(internal::MakeEndpoints(cluster.addresses(), PlainNetwork()));
  const ShardReport report = Must(internal::Probe(shards, absl::Seconds(30))[0]);
  v1::LookupRequest request;
  request.set_generation(report.layout->generation);
  request.add_parts()->set_table_id(report.tables[0].entry.id);
  request.mutable_parts(0)->set_id_count(4);
  request.set_ids(Pack(Range(4)));
  wire::Call call{shards[0].get(), wire::Encode(request)};
  wire::CallAll(wire::kLookup, {&call, 1}, {.timeout = absl::Seconds(30)});
  EXPECT_ERROR(call.reply, kFailedPrecondition, "another shard");
}

TEST_F(Raw, BadControlRequestsAreRefused) {
  v1::SyncRequest sync;
  sync.set_instance(report_.instance);
  *sync.mutable_catalog() = wire::ToProto(Catalog{1000, *report_.layout, {}, {}});
  sync.mutable_catalog()->mutable_layout()->set_owners(0, 1);
  EXPECT_ERROR(Send(wire::kSync, sync), kInvalidArgument, "member 1");
  sync.mutable_catalog()->mutable_layout()->clear_owners();
  EXPECT_ERROR(Send(wire::kSync, sync), kInvalidArgument, "power of two");

  v1::CreateTableRequest create;
  create.set_generation(report_.layout->generation);
  *create.mutable_table() = wire::ToProto(TableEntry{1, Counter("u", 1, INT64_MAX)});
  EXPECT_ERROR(Send(wire::kCreateTable, create), kInvalidArgument, "dim");
  create.mutable_table()->mutable_spec()->clear_optimizer();
  EXPECT_ERROR(Send(wire::kCreateTable, create), kInvalidArgument, "optimizer");
  EXPECT_THAT(AllRows(table_), Each(0));
}

// Goes by the service's descriptor, so that a call cannot be added to the contract and forgotten.
TEST_F(Raw, ALateRequestPutsNoRowsOnAShardThatWasRemovedMeanwhile) {
  const TestShard other;
  const auto endpoints = Must(internal::MakeEndpoints({other.address()}, PlainNetwork()));
  v1::RebalanceRequest late;
  late.set_generation(report_.layout->generation);
  late.set_layout_version(report_.layout->version);
  late.set_id(1);
  *late.add_add() = wire::ToProto(
      Member{other.address(), Must(internal::Probe(endpoints, absl::Seconds(30))[0]).instance});
  ASSERT_OK(client_.AddShards({other.address()}));
  ASSERT_OK(client_.RemoveShards({other.address()}));
  v1::ControlReply reply;
  ASSERT_TRUE(reply.ParseFromString(Must(Send(wire::kRebalance, late))));
  EXPECT_ERROR(wire::FromProto(reply.outcome()).status, kOutOfRange, "older");
  EXPECT_EQ(Describe().layout->members.size(), 1);
}

TEST_F(Raw, EveryCallIsServedAndRefusesGarbage) {
  const auto* service = v1::Part::descriptor()->file()->FindServiceByName("Shard");
  for (int i = 0; i < service->method_count(); ++i) {
    const std::string path =
        "/" + std::string(service->full_name()) + "/" + std::string(service->method(i)->name());
    EXPECT_ERROR(Send(path.c_str(), "\x62\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
                 kInvalidArgument,
                 "malformed " + std::string(service->method(i)->input_type()->full_name()));
  }
}

TEST_F(Raw, MutatedRequestsNeverCrashTheShard) {
  v1::CreateTableRequest create;
  create.set_generation(report_.layout->generation);
  *create.mutable_table() = wire::ToProto(TableEntry{1, Counter("u", 300, 3)});
  const std::vector<std::pair<const char*, std::string>> seeds = {
      {wire::kLookup, About<v1::LookupRequest>({0, 1, 2}, {0, 2}, {1, 2, 3}).SerializeAsString()},
      {wire::kUpdate, Write({0, 1, 1}, {1, 2, 3, 4}, {0, 2}, {1, 2, 3}).SerializeAsString()},
      {wire::kAssign, Write({2, 2}, {1, 2, 3, 4}).SerializeAsString()},
      {wire::kCreateTable, create.SerializeAsString()}};
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 4000; ++i) {
    auto [method, bytes] = seeds[i % seeds.size()];
    for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      const size_t kind = random() % 4;
      if (kind == 0) bytes.erase(at, 1 + random() % 8);
      if (kind == 1) bytes.insert(at, 1 + random() % 9, '\xff');
      if (kind > 1) bytes[at] = static_cast<char>(random());
    }
    const absl::Status status = Send(method, bytes).status();
    ASSERT_FALSE(IsTransient(status)) << "mutation " << i << ": " << status;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 2000);
  for (float value : AllRows(table_)) EXPECT_FALSE(std::isnan(value));
}

}  // namespace
}  // namespace embank::test
