// Turns the public items of a call on several tables into arguments.
#pragma once

#include <utility>
#include <vector>

#include <embank/client.h>

#include "client/connection/connection.h"

namespace embank::internal {

inline LookupArguments ToArguments(const LookupItem& item) {
  return {{TableAccess::StateOf(item.table), item.ids, item.bags, TableAccess::PlanOf(item.table),
           TableAccess::StrideOf(item.table)},
          item.out};
}

inline WriteArguments ToArguments(const UpdateItem& item) {
  return {{TableAccess::StateOf(item.table), item.ids, item.bags, TableAccess::PlanOf(item.table),
           TableAccess::StrideOf(item.table)},
          item.gradients,
          item.lr,
          item.beta1};
}

template <typename Item, typename Arguments = decltype(ToArguments(std::declval<Item>()))>
absl::StatusOr<std::vector<Arguments>> AllArguments(const Connection& connection,
                                                    absl::Span<const Item> items) {
  std::vector<Arguments> all;
  for (const Item& item : items) {
    if (TableAccess::ConnectionOf(item.table) != &connection) {
      return AboutTable(item.table.name(),
                        absl::InvalidArgumentError("it was opened by another client"));
    }
    all.push_back(ToArguments(item));
  }
  return all;
}

}  // namespace embank::internal
