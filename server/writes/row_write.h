// The changes that write rows: updates, assignments and whole records.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/rows/row_groups.h"
#include "server/storage/stored_table.h"
#include "server/writes/change.h"

namespace embank {

// Distinct IDs of one table, and a row for each in the order in which they were selected.
struct RowBatch {
  std::shared_ptr<StoredTable> table;
  WriteId id;
  Selection selection;
  std::vector<const std::byte*> rows;  // They must outlive the write.
  // In an update an ID's row may be a sum. Then these two and `rows` are as in RowGroups.
  std::vector<uint32_t> starts = {};
  std::vector<float> scales = {};
  bool has_bags = false;  // So that several IDs may have the same row.
};

// What the kinds share: skipping repeats, finding or adding the records, and marking the
// partitions. A kind supplies the kernel.
class RowWrite : public Change {
 public:
  absl::Status Reserve() override;

  size_t size() const { return selection_.size(); }  // Its number of rows.

  int64_t Apply() override;

 protected:
  // The rows of one stripe that are to be written.
  struct StripeRows {
    PerRow<int64_t> ids;
    PerRow<uint32_t> partitions;
    PerRow<uint32_t> positions;  // In the batch.
    PerRow<std::byte*> records;

    Keys keys() const { return {ids, partitions}; }
    void KeepIf(absl::FunctionRef<bool(size_t)> keep);
  };

  // Which of the IDs that have no record get one: all, or those that pass the table's
  // `admit_probability`. Under max_rows older rows make room for them. With kByAge they bring their
  // own ages, and may be the ones to go.
  enum class Admit { kAll, kByChance, kByAge };

  // The rows' age counts from `step`, or from the table's own if that is later.
  RowWrite(RowBatch batch, int64_t step, Admit admit);

  int64_t step() const { return step_; }
  ChangeFacts FactsOf(ChangeKind kind) const;

  // The first is for a batch without sums, and the second for one with them.
  PerRow<const std::byte*> RowsOf(const StripeRows& rows) const;
  RowGroups sums() const { return {starts_, rows_, scales_}; }

 private:
  // These two run under the stripe's lock.
  virtual void InitializeNewRecords(std::span<const uint64_t> keys, Records records) {
    table().InitializeRecords(keys, records);
  }
  virtual void RunKernel(const StripeRows& rows) = 0;

  // The part of a slice that is in none of the `seen` partitions, with null records.
  static StripeRows Unseen(const Selection::Slice& slice, const PartitionSet& seen);
  bool IsNew(const StripeRows& rows, size_t i) const;
  void ApplyToStripe(size_t index, const Selection::Slice& slice);
  void AddNewRows(size_t index, int64_t step, StripeRows& rows);
  absl::Status CheckShares() const;
  void Displace(Stripe& stripe, const Arrivals& arrivals);  // Under its lock.

  const WriteId id_;
  const Selection selection_;
  const std::vector<const std::byte*> rows_;
  const std::vector<uint32_t> starts_;
  const std::vector<float> scales_;
  const bool has_bags_;
  const int64_t step_;
  const double admit_probability_;
  const bool is_bounded_;
  const bool brings_ages_;
  std::array<std::unique_ptr<NewRows>, Selection::kMostStripes> new_rows_;  // By stripe, or null.
};

// Runs the optimizer. The rows are finite gradients.
class RowUpdate : public RowWrite {
 public:
  RowUpdate(RowBatch batch, int64_t step, double lr, std::optional<double> beta1 = {});

  ChangeFacts Facts() const override;
  int64_t Apply() override;

 private:
  void RunKernel(const StripeRows& rows) override;
  void SumAndSendToDevice(const StripeRows& rows, std::span<const uint64_t> keys);

  const double lr_;
  const std::optional<double> beta1_;
  const UpdateRule rule_;
};

// Sets the weights. The rows are finite values.
class RowAssignment final : public RowWrite {
 public:
  RowAssignment(RowBatch batch, int64_t step);

  ChangeFacts Facts() const override { return FactsOf(ChangeKind::kAssignment); }

 private:
  void RunKernel(const StripeRows& rows) override;
};

// Sets the weights, the optimizer's state and the age. The rows are whole records.
class RecordWrite final : public RowWrite {
 public:
  explicit RecordWrite(RowBatch batch);

  ChangeFacts Facts() const override { return FactsOf(ChangeKind::kRecords); }

 private:
  void InitializeNewRecords(std::span<const uint64_t> /*keys*/, Records /*records*/) override {}
  void RunKernel(const StripeRows& rows) override;
};

// Gives rows their initial weights and state. The batch has no rows of values.
class RowInitialization final : public RowWrite {
 public:
  explicit RowInitialization(RowBatch batch);

  ChangeFacts Facts() const override { return FactsOf(ChangeKind::kInitialization); }

 private:
  void RunKernel(const StripeRows& rows) override;
};

}  // namespace embank
