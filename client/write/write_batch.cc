#include "client/write/write_batch.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "common/base/status_macros.h"
#include "common/threads/parallel.h"
#include "common/wire/values.h"

namespace embank::internal {
namespace {

// In order of each table's first appearance.
std::vector<std::vector<const WriteArguments*>> GroupByTable(std::span<const WriteArguments> all) {
  std::vector<std::vector<const WriteArguments*>> groups;
  absl::flat_hash_map<uint64_t, size_t> group_of;
  for (const WriteArguments& arguments : all) {
    const auto [found, is_new] = group_of.emplace(arguments.target.table->entry.id, groups.size());
    if (is_new) groups.emplace_back();
    groups[found->second].push_back(&arguments);
  }
  return groups;
}

}  // namespace

absl::Status WriteBatch::Prepare(std::span<const WriteArguments> all, const Layout& layout,
                                 bool may_pool) {
  all_ = all;
  std::vector<std::vector<const WriteArguments*>> groups = GroupByTable(all);
  for (const auto& inputs : groups) tables_.push_back(inputs.front()->target.table.get());
  writes_.resize(groups.size());
  EMBANK_RETURN_IF_ERROR(ParallelTry(groups.size(), PlanningCost(all), [&](size_t i) {
    auto write = TableWrite::Prepare(std::move(groups[i]), merge_, layout, may_pool);
    if (write.ok()) writes_[i] = std::move(*write);
    return AboutTable(tables_[i]->entry.spec.name, write.status());
  }));
  for (size_t i = 0; i < writes_.size(); ++i) {
    if (tables_[i]->entry.spec.grow) writes_[i]->plan().SetMayAddRows();
    plans_.push_back(&writes_[i]->plan());
  }
  return absl::OkStatus();
}

void WriteBatch::SortIntoRuns(Partitioner partitioner, uint32_t runs) {
  for (const std::unique_ptr<TableWrite>& write : writes_)
    write->plan().SortIntoRuns(partitioner, runs);
}

absl::Status WriteBatch::CheckSums() {
  size_t bytes = 0;
  for (const WriteArguments& one : all_) bytes += one.target.rows() * one.target.table->row_bytes();
  return ParallelTry(writes_.size(), bytes, [&](size_t i) {
    return AboutTable(tables_[i]->entry.spec.name, writes_[i]->CheckSums());
  });
}

absl::Status WriteBatch::Send(const Wave& wave, Delivery& delivery, Sending sending) {
  const Routes routes = delivery.routes();
  const std::vector<ShardRequest> requests = RouteWave(wave, plans_, routes, sending.empty_parts);
  std::vector<wire::Call> calls;
  if (wave.size() == 1) {
    EMBANK_ASSIGN_OR_RETURN(std::vector<Draft> drafts, Fill(requests, routes));
    for (Draft& draft : drafts) calls.push_back(sending.finish(draft, routes));
  } else {
    calls = UnwrittenCalls(routes, requests);
    sending.options.write_request =
        [&](size_t i) {  // It cannot fail, because CheckSums has passed.
          calls[i] = sending.finish(Fill({&requests[i], 1}, routes).value().front(), routes);
        };
  }
  const bool had_sent = std::exchange(has_sent_, true);  // In case of an exception, as is the next.
  unrefused_calls_ += calls.size();
  const absl::Status status = delivery.Call(sending.method, calls, std::move(sending.options));
  has_sent_ = had_sent ||
              std::ranges::any_of(calls, [](const wire::Call& call) { return call.attempts > 0; });
  for (size_t i = 0; i < calls.size(); ++i) {
    unrefused_calls_ -= calls[i].refused ? 1 : 0;
    v1::WriteReply reply;
    if (wire::DecodeReply(calls[i], reply).ok()) NoteSteps(requests[i], tables_, reply.steps());
  }
  return AboutTables(all_, status);
}

absl::StatusOr<std::vector<WriteBatch::Draft>> WriteBatch::Fill(
    std::span<const ShardRequest> requests, const Routes& routes) const {
  std::vector<Draft> drafts;
  drafts.reserve(requests.size());
  std::vector<Block> blocks;
  size_t bytes = 0;
  for (const ShardRequest& request : requests) {
    wire::CallWriter writer = routes.StartCall(request.route);
    Draft& draft = drafts.emplace_back(Draft{request, std::move(writer)});
    EncodeParts(draft.request, tables_, draft.parts, draft.writer.message());
    bytes += draft.request.value_bytes;
    wire::ArrayWriter values = draft.writer.message().AddArray(
        wire::Field::kValues, wire::WireBytes(draft.request.value_bytes, value_type_));
    for (const ShardRequest::Part& part : draft.request.parts) CutIntoBlocks(part, values, blocks);
  }
  EMBANK_RETURN_IF_ERROR(
      ParallelTry(blocks.size(), bytes, [&](size_t i) { return FillBlock(blocks[i]); }));
  return drafts;
}

void WriteBatch::CutIntoBlocks(const ShardRequest::Part& part, wire::ArrayWriter& values,
                               std::vector<Block>& blocks) const {
  const size_t row_bytes = plans_[part.plan]->row_bytes();
  for (std::span<const uint32_t> rest = part.share->rows(); !rest.empty();) {
    const size_t count = std::min(rest.size(), BlockRows(row_bytes));
    blocks.push_back({part.plan, rest.first(count),
                      values.Reserve(wire::WireBytes(count * row_bytes, value_type_))});
    rest = rest.subspan(count);
  }
}

absl::Status WriteBatch::FillBlock(const Block& block) const {
  const auto fill = [&](std::byte* floats) {
    return writes_[block.plan]->Fill(block.indexes, floats);
  };
  const size_t bytes = block.indexes.size() * plans_[block.plan]->row_bytes();
  return AboutTable(tables_[block.plan]->entry.spec.name,
                    wire::WriteValues(block.out, bytes, value_type_, fill));
}

void WriteBatch::SetSteps(Draft& draft, std::span<const int64_t> steps) const {
  for (int i = 0; i < draft.parts.size(); ++i) {
    const size_t plan = draft.request.parts[i].plan;
    draft.parts[i].set_step(steps[plan]);
    if (merge_ == Merge::kSum) draft.parts[i].set_lr(writes_[plan]->lr());
    if (const auto beta1 = writes_[plan]->beta1()) draft.parts[i].set_beta1(*beta1);
  }
}

}  // namespace embank::internal
