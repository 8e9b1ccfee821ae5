// The tables of one write, and their rows as they go into requests.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include <embank/client.h>

#include "client/batch/arguments.h"
#include "client/batch/shard_request.h"
#include "client/write/table_write.h"
#include "common/wire/convert.h"
#include "common/wire/value_type.h"

namespace embank::internal {

class WriteBatch {
 public:
  // A request that lacks only its header.
  struct Draft {
    ShardRequest request;
    wire::CallWriter writer;
    google::protobuf::RepeatedPtrField<v1::Part> parts = {};
  };

  WriteBatch(Merge merge, wire::ValueType value_type) : merge_(merge), value_type_(value_type) {}

  // Checks all but the sums of the gradients. `all` must outlive this.
  absl::Status Prepare(std::span<const WriteArguments> all, const Layout& layout, bool may_pool);

  std::span<const WriteArguments> arguments() const { return all_; }

  // These two have an entry for each table.
  std::span<TableState* const> tables() const { return tables_; }
  std::span<const BatchPlan* const> plans() const { return plans_; }

  // Fails if a sum is not finite.
  absl::StatusOr<std::vector<Draft>> Fill(const Piece& piece, const Routes& routes,
                                          EmptyParts empty_parts) const;

  // The call for `draft`, which keeps only its request. `steps` has an entry for each table.
  template <typename Header>
  wire::Call Finish(Draft& draft, Header header, std::span<const int64_t> steps) const {
    SetSteps(draft, steps);
    header.mutable_parts()->Swap(&draft.parts);
    header.set_values_dtype(wire::ToProto(value_type_));
    return std::move(draft.writer).Finish(header);
  }

  // Catches up with the steps in the replies that have come.
  void NoteSteps(std::span<const Draft> drafts, std::span<const wire::Call> calls) const;

 private:
  // Some of a share's rows, and where they go.
  struct Block {
    size_t plan;
    std::span<const uint32_t> indexes;
    std::byte* out;
  };

  void CutIntoBlocks(const ShardRequest::Part& part, wire::ArrayWriter& values,
                     std::vector<Block>& blocks) const;
  absl::Status FillBlock(const Block& block) const;
  void SetSteps(Draft& draft, std::span<const int64_t> steps) const;

  const Merge merge_;
  const wire::ValueType value_type_;
  std::span<const WriteArguments> all_;
  std::vector<std::unique_ptr<TableWrite>> writes_;
  std::vector<const BatchPlan*> plans_;
  std::vector<TableState*> tables_;
};

}  // namespace embank::internal
