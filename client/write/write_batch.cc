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
  for (std::vector<const WriteArguments*>& inputs : GroupByTable(all)) {
    TableState& table = *inputs.front()->target.table;
    auto write = TableWrite::Prepare(std::move(inputs), merge_, layout, may_pool);
    EMBANK_RETURN_IF_ERROR(AboutTable(table.entry.spec.name, write.status()));
    plans_.push_back(&writes_.emplace_back(*std::move(write))->plan());
    tables_.push_back(&table);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<WriteBatch::Draft>> WriteBatch::Fill(const Piece& piece,
                                                                const Routes& routes,
                                                                EmptyParts empty_parts) const {
  std::vector<Draft> drafts;
  std::vector<Block> blocks;
  size_t bytes = 0;
  for (ShardRequest& request : RoutePiece(piece, plans_, routes, empty_parts)) {
    wire::CallWriter writer = routes.StartCall(request.route);
    Draft& draft = drafts.emplace_back(Draft{std::move(request), std::move(writer)});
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
  for (std::span<const uint32_t> rest = part.share.rows; !rest.empty();) {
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
  }
}

void WriteBatch::NoteSteps(std::span<const Draft> drafts, std::span<const wire::Call> calls) const {
  for (size_t i = 0; i < calls.size(); ++i) {
    v1::WriteReply reply;
    if (wire::DecodeReply(calls[i], reply).ok())
      internal::NoteSteps(drafts[i].request, tables_, reply.steps());
  }
}

}  // namespace embank::internal
