// A batch of bags in many tables, given as two arrays. Python would take longer to split them up
// than the shards take to answer.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

struct Jagged {
  absl::Span<const int64_t> ids;
  absl::Span<const int64_t> lengths;               // For each table, one for each sample.
  std::optional<absl::Span<const float>> weights;  // As many as the IDs.
};

absl::Status CheckLengths(const Jagged& batch) {
  size_t left = batch.ids.size();
  for (const int64_t length : batch.lengths) {
    if (length < 0)
      return absl::InvalidArgumentError(absl::StrCat("a bag has the length ", length));
    if (std::cmp_greater(length, left))
      return absl::InvalidArgumentError(
          absl::StrCat("the lengths add up to more than the ", batch.ids.size(), " IDs"));
    left -= length;
  }
  if (left == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the lengths add up to ", batch.ids.size() - left,
                                                 ", but there are ", batch.ids.size(), " IDs"));
}

absl::Status LookUp(const Client& client, const std::vector<const Table*>& tables,
                    const std::vector<bool>& means, const Jagged& batch, int64_t width,
                    absl::Span<float> out) {
  if (absl::Status status = CheckLengths(batch); !status.ok()) return status;
  const size_t samples = batch.lengths.size() / tables.size();
  std::vector<int64_t> offsets(batch.lengths.size());
  std::vector<LookupItem> items;
  items.reserve(tables.size());
  for (size_t i = 0, first = 0, column = 0; i < tables.size() && samples > 0; ++i) {
    int64_t count = 0;
    for (size_t bag = i * samples; bag < (i + 1) * samples; ++bag)
      offsets[bag] = std::exchange(count, count + batch.lengths[bag]);
    Bags bags{{&offsets[i * samples], samples}, means[i] ? BagMode::kMean : BagMode::kSum};
    if (batch.weights) bags.per_sample_weights = batch.weights->subspan(first, count);
    items.push_back(
        {tables[i]->WithStride(width), batch.ids.subspan(first, count), out.subspan(column), bags});
    first += count;
    column += tables[i]->dim();
  }
  return client.LookupMany(items);
}

}  // namespace

void BindJagged(nb::module_& module) {
  module.def(
      "lookup_jagged",
      [](const Client& client, const std::vector<const Table*>& tables,
         const std::vector<bool>& means, const Array<const int64_t>& ids,
         const Array<const int64_t>& lengths, const std::optional<Array<const float>>& weights,
         const Array<float>& out) {
        Jagged batch{SpanOf(ids), SpanOf(lengths), {}};
        if (weights) batch.weights = SpanOf(*weights);
        const auto width = static_cast<int64_t>(out.shape(1));
        Call([&] { return LookUp(client, tables, means, batch, width, SpanOf(out)); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace embank::python
