// The calls that move rows, in the foreground and the background.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <embank/client.h>
#include <embank/group.h>
#include <embank/id_plan.h>

#include "python/native/background_call.h"
#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

using Ids = Array<const int64_t>;
using Values = Array<const float>;
// Offsets, whether the mode is mean, per-sample weights, include_last_offset.
using BagArrays = std::optional<std::tuple<Ids, bool, std::optional<Values>, bool>>;
using Rates = std::tuple<std::optional<double>, std::optional<double>>;  // lr and beta1.
using Lookups = std::vector<std::tuple<Table, Ids, BagArrays, Array<float>, std::optional<IdPlan>>>;
using Updates =
    std::vector<std::tuple<Table, Ids, BagArrays, Values, Rates, std::optional<IdPlan>>>;

std::optional<Bags> ToBags(const BagArrays& arrays) {
  if (!arrays) return std::nullopt;
  const auto& [offsets, mean, weights, include_last_offset] = *arrays;
  return Bags{SpanOf(offsets), mean ? BagMode::kMean : BagMode::kSum,
              weights ? SpanOf(*weights) : absl::Span<const float>(), include_last_offset};
}

std::vector<LookupItem> ToItems(const Lookups& lookups) {
  std::vector<LookupItem> items;
  items.reserve(lookups.size());
  for (const auto& [table, ids, bags, out, plan] : lookups) {
    items.push_back({plan ? table.WithPlan(*plan) : table, SpanOf(ids), SpanOf(out), ToBags(bags)});
  }
  return items;
}

std::vector<UpdateItem> ToItems(const Updates& updates) {
  std::vector<UpdateItem> items;
  items.reserve(updates.size());
  for (const auto& [table, ids, bags, gradients, rates, plan] : updates) {
    items.push_back({plan ? table.WithPlan(*plan) : table, SpanOf(ids), SpanOf(gradients),
                     ToBags(bags), std::get<0>(rates), std::get<1>(rates)});
  }
  return items;
}

// Only Ctrl-C raises. In a forked child, there is nothing to wait for.
void WaitForWrites(const Client& client) {
  Call([&] {
    client.WaitForWrites().IgnoreError();
    return absl::OkStatus();
  });
}

Group JoinGroup(const Client& client, const std::string& name, int64_t rank, int64_t world_size,
                bool mean) {
  const GroupOptions options{rank, world_size, mean ? Reduce::kMean : Reduce::kSum};
  return CallForValue([&] { return client.JoinGroup(name, options); });
}

// The calls that a Client and a Group have in common.
template <typename Sender>
void BindUpdates(nb::class_<Sender> sender) {
  sender
      .def("update",
           [](const Sender& self, const Updates& updates) {
             Call([&] { return self.UpdateMany(ToItems(updates)); });
           })
      .def("update_async", [](const Sender& self, const Updates& updates) {
        return StartUpdate(self, ToItems(updates), updates);
      });
}

}  // namespace

void BindRows(nb::module_& module, nb::class_<Client>& client) {
  nb::class_<IdPlan>(module, "IdPlan").def(nb::init<>()).def_prop_ro("reuses", &IdPlan::reuses);
  nb::class_<BackgroundCall>(module, "BackgroundCall")
      .def_prop_ro("written", &BackgroundCall::written)
      .def("wait_for", &BackgroundCall::WaitFor)
      .def("raise_failure", &BackgroundCall::RaiseFailure);
  client
      .def("allocate_output",
           [](const Client& self, const std::vector<size_t>& shape) {
             size_t floats = 1;
             for (size_t size : shape) {
               if (__builtin_mul_overflow(floats, size, &floats)) throw std::bad_alloc();
             }
             const std::shared_ptr<float> output = self.AllocateOutput(floats);
             return ToNumpy(output.get(), shape, output);
           })
      .def("lookup",
           [](const Client& self, const Lookups& lookups) {
             Call([&] { return self.LookupMany(ToItems(lookups)); });
           })
      .def("lookup_async",
           [](const Client& self, const Lookups& lookups) {
             return BackgroundCall(self.LookupManyAsync(ToItems(lookups)), lookups);
           })
      .def("prefetch",
           [](const Client& self, const Lookups& lookups) {
             return BackgroundCall(self.PrefetchMany(ToItems(lookups)), lookups);
           })
      .def("wait_for_writes", WaitForWrites)
      .def("join_group", JoinGroup);
  BindUpdates(client);
  BindUpdates(nb::class_<Group>(module, "Group"));
  module.def("assign", [](const Table& table, const Ids& ids, const Values& values) {
    Call([&] { return table.Assign(SpanOf(ids), SpanOf(values)); });
  });
  module.def("assign_async", [](const Table& table, const Ids& ids, const Values& values) {
    return BackgroundCall(table.AssignAsync(SpanOf(ids), SpanOf(values)), std::pair(ids, values),
                          {table.name()});
  });
}

}  // namespace embank::python
