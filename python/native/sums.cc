// What the framework layers do to a batch before it goes to the client.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include <embank/id_plan.h>
#include <embank/limits.h>

#include "client/batch/distinct_ids.h"
#include "client/batch/plan_slot.h"
#include "common/base/buffer.h"
#include "common/rows/dedup.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"
#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

using Ids = Array<const int64_t>;
using Values = Array<const float>;
// The IDs; rows of values; which row each ID takes, if not the one at its position; and a factor
// for each ID.
using SparseGradient = std::tuple<Ids, Values, std::optional<Ids>, std::optional<Values>>;

void CheckCount(size_t ids) {
  if (ids > kMaxBatchIds) throw std::invalid_argument("a step takes fewer than 2^31 IDs");
}

nb::tuple Distinct(const Ids& ids) {
  CheckCount(ids.size());
  Deduped deduped;
  WithoutGil([&] { deduped = Dedup(SpanOf(ids)); });
  return nb::make_tuple(
      ToNumpy(std::move(deduped.ids)),
      ToNumpy(std::vector<int64_t>(deduped.inverse.begin(), deduped.inverse.end())));
}

// The terms of a sum end to end, with an entry for each position.
struct Joined {
  std::vector<int64_t> ids;
  std::vector<const std::byte*> rows;
  std::vector<float> scales;  // Empty if no term has any.

  void Append(const SparseGradient& term, size_t dim) {
    const auto& [term_ids, gradients, sources, factors] = term;
    const size_t count = term_ids.size();
    if ((sources && sources->size() != count) || (factors && factors->size() != count)) {
      throw std::invalid_argument("a gradient's arrays differ in length");
    }
    const size_t first = ids.size();
    ids.insert(ids.end(), term_ids.data(), term_ids.data() + count);
    rows.resize(ids.size());
    const size_t gradient_rows = gradients.size() / dim;
    for (size_t i = 0; i < count; ++i) {
      const size_t source = sources ? sources->data()[i] : i;
      if (source >= gradient_rows) throw std::invalid_argument("an ID has no gradient");
      rows[first + i] = reinterpret_cast<const std::byte*>(gradients.data() + source * dim);
    }
    if (factors || !scales.empty()) scales.resize(ids.size(), 1.0F);
    if (factors) std::copy_n(factors->data(), count, scales.begin() + first);
  }
};

// Unlike the client, this lets NaN and infinity through, for a loss scaler to find. `plan`
// spares it the deduplication, if that was made for the same IDs.
nb::tuple SumById(const std::vector<SparseGradient>& terms, size_t dim,
                  const std::optional<IdPlan>& plan) {
  if (dim == 0) throw std::invalid_argument("dim must be above 0");
  const size_t row_bytes = dim * sizeof(float);
  std::vector<int64_t> ids;
  Buffer sums;
  WithoutGil([&] {
    Joined joined;
    for (const SparseGradient& term : terms) joined.Append(term, dim);
    CheckCount(joined.ids.size());
    const std::shared_ptr<const internal::DistinctIds> distinct =
        internal::Deduplicate(joined.ids, plan);
    const Repeats& repeats = distinct->repeats;
    ids = distinct->deduped.ids;
    std::vector<const std::byte*> rows(joined.rows.size());
    std::vector<float> scales(joined.scales.size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = joined.rows[repeats.positions[i]];
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = joined.scales[repeats.positions[i]];
    std::vector<uint32_t> all(ids.size());
    std::iota(all.begin(), all.end(), 0);
    sums = AllocateBuffer(all.size() * row_bytes);
    ParallelFor(all.size(), row_bytes, [&](size_t begin, size_t end) {
      SumGroups({repeats.starts, rows, scales}, std::span(all).subspan(begin, end - begin), dim,
                sums.get() + begin * row_bytes);
    });
  });
  const nb::object values = ToNumpy(reinterpret_cast<float*>(sums.get()), {ids.size(), dim}, sums);
  return nb::make_tuple(ToNumpy(std::move(ids)), values);
}

}  // namespace

void BindSums(nb::module_& module) {
  module.def("distinct", Distinct);
  module.def("sum_by_id", SumById, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace embank::python
