#include "client/write.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "client/maybe_applied.h"
#include "client/shard_request.h"
#include "client/table_write.h"
#include "common/exhaustion.h"
#include "common/parallel.h"
#include "common/status_macros.h"
#include "common/wire/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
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

class WriteCall {
 public:
  WriteCall(const Cluster& cluster, std::span<const WriteArguments> all, Merge merge,
            const ClientOptions& options)
      : cluster_(cluster),
        all_(all),
        merge_(merge),
        dtype_(is_update() ? options.wire_dtype : DType::kFloat32),
        // Rounded before they are summed, a bag's gradients would give other bits.
        may_pool_(dtype_ == DType::kFloat32 || options.pool_on_shards) {}

  absl::Status Run(WriterPool& writers) {
    EMBANK_RETURN_IF_ERROR(Prepare());
    const std::vector<Piece> pieces = CutIntoPieces(plans_);
    if (pieces.empty()) return absl::OkStatus();
    // Filling a piece is what checks its sums. All are checked before any is sent, and the later
    // ones are filled twice rather than held in memory.
    EMBANK_ASSIGN_OR_RETURN(std::vector<Draft> drafts, Fill(pieces[0]));
    for (size_t i = 1; i < pieces.size(); ++i) EMBANK_RETURN_IF_ERROR(Fill(pieces[i]).status());

    for (TableState* table : tables_)
      steps_.push_back(is_update() ? ++table->step : table->step.load());
    WriterPool::Lease writer(writers);
    EMBANK_RETURN_IF_ERROR(Send(std::move(drafts), writer));
    for (size_t i = 1; i < pieces.size(); ++i) {
      EMBANK_ASSIGN_OR_RETURN(drafts, Fill(pieces[i]));
      EMBANK_RETURN_IF_ERROR(Send(std::move(drafts), writer));
    }
    return absl::OkStatus();
  }

  bool maybe_applied() const { return unrefused_calls_ > 0; }

  // For an update that no shard applied. A number that another update has built on stays used.
  void GiveBackSteps() {
    for (size_t i = 0; is_update() && i < steps_.size(); ++i) {
      tables_[i]->step.compare_exchange_strong(steps_[i], steps_[i] - 1);
    }
  }

 private:
  // A request that lacks only its numbers.
  struct Draft {
    ShardRequest request;
    std::shared_ptr<wire::LocalChannel> channel;
    v1::WriteRequest header = {};
    wire::MessageWriter message{channel};
  };

  // Some of a share's rows, and where they go.
  struct Block {
    size_t plan;
    std::span<const uint32_t> meanings;
    std::byte* out;
  };

  bool is_update() const { return merge_ == Merge::kSum; }

  absl::Status Prepare() {
    for (std::vector<const WriteArguments*>& inputs : GroupByTable(all_)) {
      TableState& table = *inputs.front()->target.table;
      auto write = TableWrite::Prepare(std::move(inputs), merge_, cluster_.layout, may_pool_);
      EMBANK_RETURN_IF_ERROR(AboutTable(table.entry.spec.name, write.status()));
      plans_.push_back(&writes_.emplace_back(*std::move(write))->plan());
      tables_.push_back(&table);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Draft>> Fill(const Piece& piece) const {
    // An empty update is still a step, and one shard must remember it.
    const EmptyCuts empty_cuts = is_update() ? EmptyCuts::kSendToOneShard : EmptyCuts::kSkip;
    std::vector<Draft> drafts;
    std::vector<Block> blocks;
    size_t bytes = 0;
    for (ShardRequest& request : RoutePiece(piece, plans_, cluster_.layout, empty_cuts)) {
      auto channel = cluster_.endpoints[request.member]->LeaseChannel();
      Draft& draft = drafts.emplace_back(Draft{std::move(request), std::move(channel)});
      EncodeParts(draft.request, tables_, *draft.header.mutable_parts(), draft.message);
      bytes += draft.request.value_bytes;
      wire::ArrayWriter values = draft.message.AddArray(
          wire::Field::kValues, wire::WireBytes(draft.request.value_bytes, dtype_));
      for (const ShardRequest::Part& part : draft.request.parts)
        CutIntoBlocks(part, values, blocks);
    }
    EMBANK_RETURN_IF_ERROR(
        ParallelTry(blocks.size(), bytes, [&](size_t i) { return FillBlock(blocks[i]); }));
    return drafts;
  }

  void CutIntoBlocks(const ShardRequest::Part& part, wire::ArrayWriter& values,
                     std::vector<Block>& blocks) const {
    const size_t row_bytes = plans_[part.plan]->row_bytes();
    for (std::span<const uint32_t> rest = part.share.rows; !rest.empty();) {
      const size_t count = std::min(rest.size(), BlockRows(row_bytes));
      blocks.push_back({part.plan, rest.first(count),
                        values.Reserve(wire::WireBytes(count * row_bytes, dtype_))});
      rest = rest.subspan(count);
    }
  }

  absl::Status FillBlock(const Block& block) const {
    const auto fill = [&](std::byte* floats) {
      return writes_[block.plan]->Fill(block.meanings, floats);
    };
    const size_t bytes = block.meanings.size() * plans_[block.plan]->row_bytes();
    return AboutTable(tables_[block.plan]->entry.spec.name,
                      wire::WriteValues(block.out, bytes, dtype_, fill));
  }

  absl::Status Send(std::vector<Draft> drafts, WriterPool::Lease& writer) {
    const uint64_t sequence = writer.NextSequence();
    std::vector<wire::Call> calls;
    for (auto& [request, channel, header, message] : drafts) {
      header.set_generation(cluster_.layout.generation);
      header.set_writer(writer.id());
      header.set_sequence(sequence);
      header.set_values_dtype(wire::ToProto(dtype_));
      for (int i = 0; i < header.parts_size(); ++i) {
        header.mutable_parts(i)->set_step(steps_[request.parts[i].plan]);
        if (is_update()) header.mutable_parts(i)->set_lr(writes_[request.parts[i].plan]->lr());
      }
      calls.push_back({cluster_.endpoints[request.member].get(), std::move(message).Finish(header),
                       0, std::move(channel)});
    }
    unrefused_calls_ += calls.size();
    wire::CallAll(is_update() ? wire::kUpdate : wire::kAssign, calls,
                  {.timeout = cluster_.timeout});
    for (size_t i = 0; i < calls.size(); ++i) {
      if (calls[i].refused) --unrefused_calls_;
      v1::WriteReply reply;
      if (wire::DecodeReply(calls[i], reply).ok())
        NoteSteps(drafts[i].request, tables_, reply.steps());
    }
    return AboutTables(all_, wire::WorstError(calls));
  }

  const Cluster& cluster_;
  const std::span<const WriteArguments> all_;
  const Merge merge_;
  const DType dtype_;
  const bool may_pool_;
  // These four have an entry for each table.
  std::vector<std::unique_ptr<TableWrite>> writes_;
  std::vector<const BatchPlan*> plans_;
  std::vector<TableState*> tables_;
  std::vector<int64_t> steps_;
  size_t unrefused_calls_ = 0;
};

}  // namespace

absl::Status RunWrites(const Cluster& cluster, std::span<const WriteArguments> writes, Merge merge,
                       const ClientOptions& options, WriterPool& writers) {
  WriteCall call(cluster, writes, merge, options);
  absl::Status status = CatchExhaustion("the client", [&] { return call.Run(writers); });
  if (status.ok()) return status;
  if (call.maybe_applied())
    return MarkMaybeApplied(status, "the write may have reached some shards");
  call.GiveBackSteps();
  return status;
}

}  // namespace embank::internal
