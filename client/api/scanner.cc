#include <algorithm>
#include <cstring>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/table.h>

#include "client/connection/connection.h"
#include "client/read/scan_call.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"

namespace embank {

Scanner::Scanner(std::shared_ptr<internal::Connection> connection,
                 std::shared_ptr<internal::TableState> table, int64_t batch_size)
    : connection_(std::move(connection)), table_(std::move(table)), batch_size_(batch_size) {}

absl::StatusOr<StoredRows> Scanner::Next() {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*table_));
  StoredRows found;
  const auto keep = [&](std::span<const int64_t> ids, std::span<const std::byte* const> rows) {
    found = {{ids.begin(), ids.end()}, std::vector<float>(rows.size() * table_->dim())};
    for (size_t i = 0; i < rows.size(); ++i)
      memcpy(&found.rows[i * table_->dim()], rows[i], table_->row_bytes());
  };
  EMBANK_RETURN_IF_ERROR(AboutTable(
      table_->entry.spec.name, CatchExhaustion("the client", [&] {
        if (batch_size_ < 1)
          return absl::InvalidArgumentError(
              absl::StrCat("batch_size must be at least 1, not ", batch_size_));
        return internal::ScanSome(*router, *table_,
                                  {internal::Scanned::kFloats, static_cast<size_t>(batch_size_)},
                                  place_, keep);
      })));
  return found;
}

absl::StatusOr<std::vector<int64_t>> Table::Keys() const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  std::vector<int64_t> keys;
  const auto keep = [&](auto ids, auto /*rows*/) {
    keys.insert(keys.end(), ids.begin(), ids.end());
  };
  for (internal::ScanPlace place; !place.ended;) {
    EMBANK_RETURN_IF_ERROR(AboutTable(name(), CatchExhaustion("the client", [&] {
                                        return internal::ScanSome(
                                            *router, *state_, {internal::Scanned::kIds, SIZE_MAX},
                                            place, keep);
                                      })));
  }
  std::ranges::sort(keys);
  return keys;
}

}  // namespace embank
