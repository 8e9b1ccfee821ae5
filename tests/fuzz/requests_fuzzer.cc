// Reads any bytes as a series of calls, and gives them to the handlers of a new shard. Each call is
// a byte that picks its method, a byte that says where its message is split, two for its size, and
// the message. No socket is opened.
#include <algorithm>
#include <vector>

#include "common/base/exhaustion.h"
#include "server/rpc/methods.h"
#include "tests/fuzz/fuzzed_shard.h"

namespace embank {
namespace {

void Call(const Services& services, const Method& method, wire::Bytes bytes, size_t split) {
  // In allocations of their own, so that reading past either is seen.
  const auto halves = std::make_shared<std::array<std::vector<std::byte>, 2>>();
  halves->front().assign(bytes.begin(), bytes.begin() + static_cast<ptrdiff_t>(split));
  halves->back().assign(bytes.begin() + static_cast<ptrdiff_t>(split), bytes.end());
  const wire::Message message{{halves->front(), halves->back()}, halves};
  CatchExhaustion("it", [&] {
    return method.handle(services, message,
                         {[] { return false; }, [](const Reply&) {}, halves.get()});
  }).IgnoreError();
}

void Run(wire::Bytes input) {
  FuzzedShard shard;
  std::vector<float> outputs(64);
  Services services = shard.services();
  services.outputs = std::as_writable_bytes(std::span(outputs));
  for (int calls = 0; calls < 8 && input.size() >= 4; ++calls) {
    const auto byte = [&](size_t i) { return static_cast<size_t>(input[i]); };
    const size_t size = std::min(byte(2) | byte(3) << 8, input.size() - 4);
    Call(services, kMethods[byte(0) % kMethods.size()], input.subspan(4, size),
         std::min(byte(1), size));
    input = input.subspan(4 + size);
  }
}

}  // namespace
}  // namespace embank

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  embank::Run(std::as_bytes(std::span(data, size)));
  return 0;
}
