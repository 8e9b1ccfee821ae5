// The zero-copy codec, against protobuf's own.
#include "common/wire/message.h"

#include <string>

#include "embank/v1/shard.pb.h"
#include "tests/support/matchers.h"
#include "tests/support/property.h"

namespace embank::test {
namespace {

std::string Rest(wire::ArrayReader reader) {
  std::string bytes(reader.remaining(), '\0');
  reader.CopyTo(bytes.data(), bytes.size());
  return bytes;
}

wire::Message Fragment(const std::string& bytes) {
  wire::Message message;
  for (wire::Bytes rest = std::as_bytes(std::span(bytes)); !rest.empty();) {
    const size_t size = std::min(*rc::gen::inRange<size_t>(0, 4) * 5 + 1, rest.size());
    message.fragments.push_back(rest.first(size));
    message.fragments.emplace_back();
    rest = rest.subspan(size);
  }
  return message;
}

TEST(Decode, ReadsWhatProtobufWritesHoweverItIsFragmented) {
  ExpectProperty([](uint64_t sequence, const std::string& ids, const std::string& values) {
    v1::WriteRequest request;
    request.set_sequence(sequence);
    request.add_parts()->set_lr(0.5);
    request.set_ids(ids);
    request.set_values(values);
    const std::string bytes = request.SerializeAsString();
    v1::WriteRequest header;
    wire::Arrays arrays = Must(wire::Decode(Fragment(bytes), header));
    RC_ASSERT(header.sequence() == sequence);
    RC_ASSERT(header.parts(0).lr() == 0.5);
    RC_ASSERT(header.values().empty());
    RC_ASSERT(Rest(arrays.ids) == ids);

    const size_t row_bytes = *rc::gen::inRange<size_t>(1, 12);
    std::string rows;
    for (const std::byte* row : arrays.values.Rows(values.size() / row_bytes, row_bytes)) {
      rows.append(reinterpret_cast<const char*>(row), row_bytes);
    }
    RC_ASSERT(rows + Rest(arrays.values) == values);
  });
}

TEST(Decode, LeavesRowsWhereTheyLie) {
  v1::LookupReply reply;
  reply.set_values(std::string(100, 'x'));
  const std::string bytes = reply.SerializeAsString();
  const wire::Bytes whole = std::as_bytes(std::span(bytes));
  EXPECT_EQ(Must(wire::Decode({{whole}, nullptr}, reply)).values.Rows(10, 10).back(),
            &whole[whole.size() - 10]);
}

TEST(Encode, WritesWhatProtobufReads) {
  ExpectProperty([](int64_t step, const std::vector<char>& values) {
    v1::LookupReply header;
    header.add_steps(step);
    wire::MessageWriter writer;
    writer.AddArray(wire::Field::kValues, values.size()).Append(values);
    const wire::Message message = std::move(writer).Finish(header);
    v1::LookupReply parsed;
    RC_ASSERT(parsed.ParseFromString(Rest(wire::ArrayReader(message.fragments))));
    RC_ASSERT(parsed.steps(0) == step);
    RC_ASSERT(parsed.values() == std::string(values.begin(), values.end()));
  });
}

}  // namespace
}  // namespace embank::test
