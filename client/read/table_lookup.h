#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/batch/arguments.h"
#include "client/batch/batch_plan.h"
#include "common/base/buffer.h"
#include "common/rows/row_ops.h"

namespace embank::internal {

// Assembles one lookup's output from the rows that the shards send.
class TableLookup {
 public:
  // `arguments` have been checked, and outlive this.
  TableLookup(const LookupArguments& arguments, const Layout& layout, bool pool_on_shards,
              Writing writing);

  TableLookup(const TableLookup&) = delete;
  TableLookup& operator=(const TableLookup&) = delete;

  const BatchPlan& plan() const { return plan_; }
  bool has_bags() const { return has_bags_; }

  // Takes the rows that answer a share. `indexes` are from Share::rows().
  void Accept(std::span<const uint32_t> indexes, std::span<const std::byte* const> rows);

  // Where in the output, in floats, a shard may itself write a distinct ID's row. Without bags.
  size_t PlaceOf(uint32_t index) const {
    return plan_.repeats().Of(index)[0] * target_.row_stride();
  }

  // In place of Accept, when the shard has done that.
  void AcceptPlaced() { placed_ = true; }

  // Call once every share has been accepted.
  void Finish();

 private:
  void Place(std::span<const uint32_t> indexes, std::span<const std::byte* const> rows);
  std::byte* Row(size_t index) const {
    return std::as_writable_bytes(out_).data() + index * target_.row_stride() * sizeof(float);
  }
  void ZeroOnce();
  void FillRepeats();
  void PoolDistinctRows();

  const Target& target_;
  const std::span<float> out_;
  const Writing writing_;
  const bool has_bags_;
  const std::vector<uint32_t> bags_;
  const BatchPlan plan_;

  Buffer distinct_rows_;  // With bags that are pooled here.
  bool placed_ = false;
  bool is_zeroed_ = false;
};

}  // namespace embank::internal
