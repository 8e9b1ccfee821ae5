#include "tests/chaos/ledger.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include "common/base/portable.h"

namespace embank::test {

Ledger::Ledger(const std::string& name, int64_t rows, bool grow)
    : spec_(Counter(name, grow ? kAnyKey : rows, kDim)),
      rows_(rows),
      acknowledged_(rows * kWriters),
      sent_(rows * kWriters) {}

Ids Ledger::IdsOf(const Ids& rows) const {
  Ids ids = rows;
  if (spec_.rows == kAnyKey) {
    for (int64_t& id : ids) id = static_cast<int64_t>(SplitMix64(id));
  }
  return ids;
}

Floats Ledger::Begin(int writer, const Ids& rows) {
  Floats gradients(rows.size() * kDim);
  std::lock_guard lock(mutex_);
  for (size_t i = 0; i < rows.size(); ++i) {
    gradients[i * kDim + writer] = gradients[i * kDim + kWriters] = -1;
    ++sent_[rows[i] * kWriters + writer];
  }
  return gradients;
}

void Ledger::End(int writer, const Ids& rows, const absl::Status& result) {
  if (!result.ok() && MaybeApplied(result)) return;
  std::lock_guard lock(mutex_);
  for (const int64_t row : rows) {
    if (result.ok()) {
      ++acknowledged_[row * kWriters + writer];
    } else {
      --sent_[row * kWriters + writer];
    }
  }
}

Ledger::Counts Ledger::Of(const Counts& all, const Ids& rows) const {
  Counts some(rows.size() * kWriters);
  std::lock_guard lock(mutex_);
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy_n(&all[rows[i] * kWriters], kWriters, &some[i * kWriters]);
  return some;
}

Ledger::Counts Ledger::Acknowledged(const Ids& rows) const { return Of(acknowledged_, rows); }

Ledger::Counts Ledger::Sent(const Ids& rows) const { return Of(sent_, rows); }

void Ledger::Check(const Ids& rows, const Floats& values, const Counts& least,
                   const Counts& most) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto wrong = [&](const std::string& how) {
      return std::runtime_error(
          absl::StrCat("wrong rows in table ", spec_.name, ": ID ", IdsOf({rows[i]})[0], " ", how));
    };
    const float* const row = &values[i * kDim];
    for (int writer = 0; writer < kWriters; ++writer) {
      const size_t at = i * kWriters + writer;
      if (row[writer] >= static_cast<float>(least[at]) &&
          row[writer] <= static_cast<float>(most[at]))
        continue;
      throw wrong(absl::StrCat("has had ", row[writer], " updates from writer ", writer, ", of ",
                               least[at], " acknowledged and ", most[at], " sent"));
    }
    if (std::accumulate(row, row + kWriters, 0.0F) != row[kWriters]) throw wrong("is torn");
  }
}

absl::Status Ledger::CheckLookup(const Table& table, const Ids& rows) const {
  const Counts least = Acknowledged(rows);
  Floats values(rows.size() * kDim, -1);
  absl::Status status = table.Lookup(IdsOf(rows), absl::MakeSpan(values));
  if (status.ok()) Check(rows, values, least, Sent(rows));
  return status;
}

void Ledger::CheckScan(const Table& table) const {
  const Ids rows = Range(rows_);
  absl::flat_hash_map<int64_t, int64_t> unmet;
  for (const int64_t id : IdsOf(rows)) unmet.emplace(id, std::ssize(unmet));
  const Counts least = Acknowledged(rows);
  Floats values(rows_ * kDim);
  Scanner scanner = table.Scan(rows_ / 20 + 1);
  for (StoredRows some; !(some = Must(scanner.Next())).ids.empty();) {
    for (size_t i = 0; i < some.ids.size(); ++i) {
      const auto met = unmet.extract(some.ids[i]);
      if (!met) {
        throw std::runtime_error(absl::StrCat("wrong rows in table ", spec_.name,
                                              ": a scan met ID ", some.ids[i],
                                              " twice, or though nobody wrote it"));
      }
      std::copy_n(&some.rows[i * kDim], kDim, &values[met.mapped() * kDim]);
    }
  }
  Check(rows, values, least, Sent(rows));
}

}  // namespace embank::test
