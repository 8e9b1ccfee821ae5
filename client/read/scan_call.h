#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <embank/table.h>

#include "client/routing/router.h"

namespace embank::internal {

enum class Scanned { kFloats, kWholeRecords };

using RowVisitor =
    absl::FunctionRef<void(std::span<const int64_t> ids, std::span<const std::byte* const> rows)>;

// Shows `visit` up to `most` more stored rows, unless the scan is at its end, and moves `place` on.
absl::Status ScanSome(Router& router, const TableEntry& table, Scanned form, size_t most,
                      ScanPlace& place, RowVisitor visit);

}  // namespace embank::internal
