// The forward pass of the framework modules: all the features of a batch at once.
#include "python/native/feature.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/batch_checks.h"
#include "common/rows/dedup.h"
#include "embank/limits.h"
#include "python/native/background_call.h"
#include "python/native/bindings.h"

namespace embank::python {
namespace {

// Offsets, or none for a bag in each row; whether the mode is mean; weights; include_last_offset.
using FeatureBags =
    std::tuple<std::optional<Array<const int64_t>>, bool, std::optional<Array<const float>>, bool>;
// The last is the padding's ID.
using FeatureInput =
    std::tuple<Table, Array<const int64_t>, std::optional<FeatureBags>, std::optional<int64_t>>;

absl::Status CheckBounds(const std::vector<int64_t>& bounds, size_t given, size_t count) {
  if (bounds.empty() || bounds[0] != 0)
    return absl::InvalidArgumentError("the offsets must start at 0");
  const int64_t highest = given == 0 ? 0 : *std::max_element(bounds.data(), bounds.data() + given);
  if (std::cmp_greater(highest, count) || std::cmp_not_equal(bounds.back(), count))
    return absl::InvalidArgumentError(
        absl::StrCat("the offsets reach ", highest, ", but there are ", count, " IDs"));
  const auto backwards = std::is_sorted_until(bounds.begin(), bounds.end());
  if (backwards == bounds.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("offset ", *backwards, " at position ",
                                                 backwards - bounds.begin(),
                                                 " is below the one before it"));
}

absl::Status DropPadding(Feature& feature, int64_t padding) {
  // Afterwards the client would name the wrong position.
  EMBANK_RETURN_IF_ERROR(CheckIds(feature.ids, feature.table.rows()));
  int64_t kept = 0;
  int64_t position = 0;
  for (int64_t& bound : feature.bounds) {
    for (; position < bound; ++position) {
      if (feature.ids[position] == padding) continue;
      if (!feature.weights.empty()) feature.weights[kept] = feature.weights[position];
      feature.ids[kept++] = feature.ids[position];
    }
    bound = kept;
  }
  feature.ids.resize(kept);
  if (!feature.weights.empty()) feature.weights.resize(kept);
  return absl::OkStatus();
}

absl::Status ReadFeature(const FeatureInput& input, Feature& feature) {
  const auto& [table, ids, bags, padding] = input;
  const auto dim = static_cast<size_t>(table.dim());
  feature.ids.assign(ids.data(), ids.data() + ids.size());
  if (!bags) {
    feature.shape.assign(ids.shape_ptr(), ids.shape_ptr() + ids.ndim());
    feature.shape.push_back(dim);
    feature.padding = padding;
    return absl::OkStatus();
  }
  const auto& [offsets, mean, weights, include_last_offset] = *bags;
  if (ids.ndim() != (offsets ? 1 : 2) || (weights && weights->size() != ids.size()))
    return absl::InvalidArgumentError(
        "the shapes of the IDs, the offsets and the weights do not agree");
  if (offsets) {
    feature.bounds.assign(offsets->data(), offsets->data() + offsets->size());
    if (!include_last_offset) feature.bounds.push_back(std::ssize(feature.ids));
    EMBANK_RETURN_IF_ERROR(CheckBounds(feature.bounds, offsets->size(), ids.size()));
  } else {
    feature.bounds.resize(ids.shape(0) + 1);
    for (size_t bag = 0; bag < feature.bounds.size(); ++bag)
      feature.bounds[bag] = static_cast<int64_t>(bag * ids.shape(1));
  }
  if (weights) feature.weights.assign(weights->data(), weights->data() + weights->size());
  feature.mean = mean;
  feature.shape = {feature.rows(), dim};
  return padding ? DropPadding(feature, *padding) : absl::OkStatus();
}

std::vector<SharedFeature> ReadFeatures(const std::vector<FeatureInput>& inputs) {
  std::vector<SharedFeature> features;
  features.reserve(inputs.size());
  Call([&] {
    for (const FeatureInput& input : inputs) {
      const auto feature = std::make_shared<Feature>(Feature{std::get<Table>(input)});
      EMBANK_RETURN_IF_ERROR(AboutTable(feature->table.name(), ReadFeature(input, *feature)));
      features.push_back({feature});
    }
    return absl::OkStatus();
  });
  return features;
}

// A feature with a row for each of the IDs of `all`, once, and where each of those stands in it.
// Its plan knows that, so no later call looks for repeats again.
nb::tuple EachIdOnce(const SharedFeature& all, std::optional<int64_t> padding) {
  const Feature& from = *all.feature;
  if (from.ids.size() > kMaxBatchIds)
    throw std::invalid_argument("a step takes fewer than 2^31 IDs");
  const auto feature = std::make_shared<Feature>(Feature{from.table});
  std::vector<int64_t> positions;
  Call([&] {
    // Afterwards the client would name the wrong position.
    EMBANK_RETURN_IF_ERROR(AboutTable(from.table.name(), CheckIds(from.ids, from.table.rows())));
    const internal::DistinctIds found{Dedup(from.ids), {}};
    positions.assign(found.deduped.inverse.begin(), found.deduped.inverse.end());
    feature->ids = found.deduped.ids;
    feature->shape = {feature->ids.size(), from.dim()};
    feature->padding = padding;
    internal::PlanSlot::Of(feature->plan)
        .Hold(std::make_shared<internal::DistinctIds>(internal::EachOnce(found)));
    return absl::OkStatus();
  });
  return nb::make_tuple(SharedFeature{feature}, ToNumpy(std::move(positions)));
}

// The lookups of some features, with their results.
struct FeatureLookups {
  FeatureLookups(const Client& client, std::vector<SharedFeature> all, bool concatenate)
      : features(std::move(all)) {
    size_t width = 0;
    for (const auto& [feature] : features) width += feature->dim();
    size_t column = 0;
    for (const auto& [feature] : features) {
      const size_t rows = feature->rows();
      if (!concatenate) {
        Allocate(client, feature->shape, HasOneIdInEachRow(*feature));
      } else if (rows != features[0].feature->rows()) {
        throw std::invalid_argument("the features differ in their number of samples");
      } else if (results.empty()) {
        Allocate(client, {rows, width}, std::ranges::all_of(features, [](const SharedFeature& one) {
                   return HasOneIdInEachRow(*one.feature);
                 }));
      }
      const size_t stride = concatenate ? width : feature->dim();
      const size_t floats = rows == 0 ? 0 : rows * stride - column;
      items.push_back(
          {feature->table.WithPlan(feature->plan).WithStride(static_cast<int64_t>(stride)),
           feature->ids,
           {last_result + (rows == 0 ? 0 : column), floats},
           feature->bags()});
      if (concatenate) column += feature->dim();
    }
  }

  // Only then can shards on this host write the rows where they belong.
  static bool HasOneIdInEachRow(const Feature& feature) {
    return feature.ids.size() == feature.rows();
  }

  void Allocate(const Client& client, const std::vector<size_t>& shape, bool shared) {
    const size_t floats = std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies());
    const std::shared_ptr<void> memory = shared
                                             ? std::shared_ptr<void>(client.AllocateOutput(floats))
                                             : AllocateBuffer(floats * sizeof(float));
    last_result = static_cast<float*>(memory.get());
    results.push_back(ToNumpy(last_result, shape, memory));
  }

  std::vector<SharedFeature> features;
  std::vector<LookupItem> items;
  std::vector<nb::object> results;
  float* last_result = nullptr;
};

}  // namespace

void BindFeatures(nb::module_& module) {
  nb::class_<SharedFeature>(module, "Feature")
      .def_prop_ro("shape", [](const SharedFeature& self) { return self.feature->shape; })
      .def_prop_ro("bounds",
                   [](const SharedFeature& self) { return ToNumpy(self.feature->bounds); })
      .def_prop_ro("plan", [](const SharedFeature& self) { return self.feature->plan; })
      .def("each_id_once", EachIdOnce, nb::arg().none())
      .def("asks_the_same", [](const SharedFeature& self, const SharedFeature& other) {
        const auto question = [](const Feature& one) {
          return std::tie(one.shape, one.mean, one.padding, one.bounds, one.ids, one.weights);
        };
        return question(*self.feature) == question(*other.feature);
      });
  module.def("read_features", ReadFeatures);
  module.def("lookup_features",
             [](const Client& client, std::vector<SharedFeature> features, bool concatenate) {
               const FeatureLookups lookups(client, std::move(features), concatenate);
               Call([&] { return client.LookupMany(lookups.items); });
               return lookups.results;
             });
  module.def("prefetch_features",
             [](const Client& client, std::vector<SharedFeature> features, bool concatenate) {
               const FeatureLookups lookups(client, std::move(features), concatenate);
               return nb::make_tuple(BackgroundCall(client.PrefetchMany(lookups.items), lookups),
                                     lookups.results);
             });
}

}  // namespace embank::python
