// The arguments of the data calls, and the checks on their shapes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <embank/id_plan.h>
#include <embank/table.h>

#include "client/batch/table_state.h"
#include "common/base/text.h"

namespace embank::internal {

// Checks their number and their range.
absl::Status CheckBatchIds(std::span<const int64_t> ids, const TableState& table);

// The rows that a call is about: one for each ID, or one for each bag.
struct Target {
  std::shared_ptr<TableState> table;
  std::span<const int64_t> ids;
  std::optional<Bags> bags = {};
  std::optional<IdPlan> plan = {};
  int64_t stride = 0;  // As in Table::WithStride. 0 stands for the dim.

  // Checks the IDs and the bags, and that the array called `name`, of `floats` floats, has the
  // right number of rows. The rest may be used once this has passed.
  absl::Status Check(const char* name, size_t floats) const;

  size_t rows() const { return bags ? offsets().size() : ids.size(); }
  size_t row_stride() const { return stride == 0 ? table->dim() : stride; }

  // False also if each bag is one ID without a weight, which is the same as having no bags.
  bool NeedsPooling() const;

  std::span<const int64_t> offsets() const;  // One for each bag.
  std::span<const float> weights() const;
  size_t BagSize(size_t bag) const;
  bool is_mean() const { return bags && bags->mode == BagMode::kMean; }
  void TurnSumsIntoMeans(std::span<float> out) const;  // If that is the mode.
};

struct LookupArguments {
  Target target;
  std::span<float> out;
};

struct WriteArguments {
  Target target;
  std::span<const float> values;
  std::optional<double> lr = {};
  std::optional<double> beta1 = {};
};

// What planning them costs, for ParallelTry: as much as copying this many bytes.
template <typename Arguments>
size_t PlanningCost(std::span<const Arguments> all) {
  size_t ids = 0;
  for (const Arguments& arguments : all) ids += arguments.target.ids.size();
  return 64 * ids;
}

// Says which tables a failed call was about.
template <typename Arguments>
absl::Status AboutTables(std::span<const Arguments> all, const absl::Status& status) {
  if (status.ok()) return status;
  std::set<std::string> names;
  for (const Arguments& arguments : all)
    names.insert(Quote(arguments.target.table->entry.spec.name));
  if (names.size() == 1) return About("table " + *names.begin(), status);
  const auto name = [&](size_t i) { return *std::next(names.begin(), static_cast<ptrdiff_t>(i)); };
  return WithNote(status, absl::StrCat("in a call on the tables ", ListSome(names.size(), name)));
}

}  // namespace embank::internal
