// The tables of one write, and their rows as they go into requests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "client/batch/shard_request.h"
#include "client/routing/delivery.h"
#include "client/write/table_write.h"
#include "common/wire/convert.h"
#include "common/wire/value_type.h"

namespace embank::internal {

class WriteBatch {
 public:
  // A request that lacks only its header.
  struct Draft {
    const ShardRequest& request;
    wire::CallWriter writer;
    google::protobuf::RepeatedPtrField<v1::Part> parts = {};
  };

  // How a wave is sent.
  struct Sending {
    const char* method;
    EmptyParts empty_parts;
    // Makes the call for a draft whose rows have passed, by means of Finish.
    absl::FunctionRef<wire::Call(Draft&, const Routes&)> finish;
    wire::CallOptions options = {};
  };

  WriteBatch(Merge merge, wire::ValueType value_type) : merge_(merge), value_type_(value_type) {}

  // Checks all but the sums of the gradients. `all` must outlive this.
  absl::Status Prepare(std::span<const WriteArguments> all, const Layout& layout, bool may_pool);

  // These two have an entry for each table.
  std::span<TableState* const> tables() const { return tables_; }
  Plans plans() const { return plans_; }

  void SortIntoRuns(Partitioner partitioner, uint32_t runs);

  // Must pass before a write of several pieces sends the first. A single piece is checked as it is
  // written, which spares reading it twice.
  absl::Status CheckSums();

  // Makes one attempt at a wave, and catches up with the steps in the replies.
  absl::Status Send(const Wave& wave, Delivery& delivery, Sending sending);

  bool has_sent() const { return has_sent_; }
  bool maybe_applied() const { return unrefused_calls_ > 0; }

  // `steps` has an entry for each table.
  template <typename Header>
  wire::Call Finish(Draft& draft, Header header, std::span<const int64_t> steps) const {
    SetSteps(draft, steps);
    header.mutable_parts()->Swap(&draft.parts);
    header.set_values_dtype(wire::ToProto(value_type_));
    return std::move(draft.writer).Finish(header);
  }

 private:
  // Some of a share's rows, and where they go.
  struct Block {
    size_t plan;
    std::span<const uint32_t> indexes;
    std::byte* out;
  };

  // Fails if a sum is not finite.
  absl::StatusOr<std::vector<Draft>> Fill(std::span<const ShardRequest> requests,
                                          const Routes& routes) const;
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
  size_t unrefused_calls_ = 0;
  bool has_sent_ = false;
};

}  // namespace embank::internal
