#include <utility>
#include <vector>

#include <embank/queries.h>
#include <embank/table.h>

#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

nb::tuple FindNearest(const Table& table, const Array<const float>& queries, int64_t k, bool cosine,
                      const std::vector<Array<const int64_t>>& exclude) {
  NearestOptions options{cosine ? Metric::kCosine : Metric::kDot};
  for (const auto& ids : exclude) options.exclude.emplace_back(ids.data(), ids.data() + ids.size());
  Neighbours found = CallForValue([&] { return table.Nearest(SpanOf(queries), k, options); });
  return nb::make_tuple(ToNumpy(std::move(found.ids)), ToNumpy(std::move(found.scores)));
}

nb::list ListOf(const std::vector<Bin>& bins) {
  nb::list all;
  for (const Bin& bin : bins) all.append(nb::make_tuple(bin.low, bin.high, bin.rows));
  return all;
}

// In the order of TableStats's fields.
nb::tuple StatsOf(const Table& table) {
  const TableStats stats = CallForValue([&] { return table.Stats(); });
  nb::object norms = nb::none();
  if (const std::optional<NormStats>& own = stats.norms)
    norms = nb::make_tuple(own->min, own->median, own->mean, own->p99, own->max,
                           ListOf(own->histogram));
  nb::list largest;
  for (const RowNorm& row : stats.largest) largest.append(nb::make_tuple(row.id, row.norm));
  return nb::make_tuple(stats.step, stats.stored_rows, stats.changed_rows, stats.trained_rows,
                        stats.non_finite_rows, stats.non_finite_ids, norms, largest,
                        ListOf(stats.ages));
}

}  // namespace

void BindQueries(nb::module_& module) {
  module.def("nearest", FindNearest);
  module.def("stats", StatsOf);
}

}  // namespace embank::python
