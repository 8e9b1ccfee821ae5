#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "tests/support/test_cluster.h"

namespace embank::test {

// What a table that many write must hold. Each writer counts its updates of a row in a column of
// its own, and in the last one, which shows a torn row. Counts are exact in float32.
//
// It knows rows by number, and a table that grows scatters those over all 64 bits. The checks
// throw. Thread-safe.
class Ledger {
 public:
  static constexpr int kWriters = 7;
  static constexpr int kDim = kWriters + 1;

  using Counts = std::vector<int32_t>;  // For each of some rows, one for each writer.

  Ledger(const std::string& name, int64_t rows, bool grow);

  const TableSpec& spec() const { return spec_; }
  int64_t rows() const { return rows_; }
  Ids IdsOf(const Ids& rows) const;

  // Notes an update of `rows`, which may repeat, and returns its gradients.
  Floats Begin(int writer, const Ids& rows);
  void End(int writer, const Ids& rows, const absl::Status& result);

  // A read must see what was acknowledged before it began, and no more than was sent when it ended.
  Counts Acknowledged(const Ids& rows) const;
  Counts Sent(const Ids& rows) const;
  void Check(const Ids& rows, const Floats& values, const Counts& least, const Counts& most) const;

  // Reads `rows` and checks them, unless the lookup fails.
  absl::Status CheckLookup(const Table& table, const Ids& rows) const;
  // Checks every row, and that a scan meets none twice.
  void CheckScan(const Table& table) const;

 private:
  Counts Of(const Counts& all, const Ids& rows) const;

  const TableSpec spec_;
  const int64_t rows_;
  mutable std::mutex mutex_;  // Guards the next two.
  Counts acknowledged_;
  Counts sent_;  // Without those that are known to have changed nothing.
};

}  // namespace embank::test
