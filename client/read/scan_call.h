#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <embank/table.h>

#include "client/batch/table_state.h"
#include "client/routing/router.h"

namespace embank::internal {

enum class Scanned { kFloats, kIds, kWholeRecords, kWeights, kRemovedIds };

// The rows as they are now; or at a cut; or those that changed between an earlier cut and that.
struct ReadAt {
  uint64_t cut = 0;
  uint64_t since = 0;
};

struct ScanOptions {
  Scanned form;
  size_t most;
  ReadAt at = {};
  DType dtype = {};  // Of kWeights, which need a live cut.
};

// IDs and removed IDs may come without rows.
using RowVisitor =
    absl::FunctionRef<void(std::span<const int64_t> ids, std::span<const std::byte* const> rows)>;

ScanPlace StartOfScan(const Router& router, const TableState& table);

// Shows `visit` some more stored rows, unless the scan is at its end, and moves `place` on.
absl::Status ScanSome(Router& router, const TableState& table, const ScanOptions& options,
                      ScanPlace& place, RowVisitor visit);

}  // namespace embank::internal
