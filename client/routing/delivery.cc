#include "client/routing/delivery.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"

namespace embank::internal {

std::vector<uint32_t> UnfinishedPartitions(const Routes& routes,
                                           std::span<const wire::Call> calls) {
  std::set<size_t> failed;
  for (const wire::Call& call : calls) {
    if (!call.reply.ok()) failed.insert(call.tag);
  }
  std::vector<uint32_t> unfinished;
  for (const size_t route : failed) {
    const std::vector<uint32_t> partitions = routes.placement().PartitionsOf(route);
    unfinished.insert(unfinished.end(), partitions.begin(), partitions.end());
  }
  return unfinished;
}

Delivery::Delivery(Router& router, uint32_t begin, uint32_t end) : Delivery(router) {
  if (end - begin >= routes_.placement().PartitionCount()) return;
  std::vector<uint32_t> partitions(end - begin);
  std::iota(partitions.begin(), partitions.end(), begin);
  routes_ = Routes(attempts_.cluster(), partitions, 1);
}

Delivery::Delivery(Router& router, std::span<const uint32_t> partitions)
    : attempts_(router), routes_(attempts_.cluster(), partitions, 1) {}

absl::Status Delivery::Call(const char* method, std::span<wire::Call> calls,
                            wire::CallOptions options) {
  EMBANK_RETURN_IF_ERROR(attempts_.Call(method, calls, std::move(options)));
  const std::vector<uint32_t> unfinished = UnfinishedPartitions(routes_, calls);
  done_ = unfinished.empty();
  if (done_) return absl::OkStatus();
  if (unfinished.size() < unfinished_ && attempts_.count() > 1) attempts_.NoteProgress();
  unfinished_ = unfinished.size();
  const size_t ways = size_t{1} << 3 * std::min(attempts_.count() / 3, 2);  // 1, 8 or 64.
  routes_ = Routes(attempts_.cluster(), unfinished, ways);
  return absl::OkStatus();
}

}  // namespace embank::internal
