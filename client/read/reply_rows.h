// The form of one table's rows in the reply to a lookup.
#pragma once

#include <cstddef>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include "common/model/spec.h"
#include "common/transport/call.h"
#include "common/wire/values.h"

namespace embank::internal {

struct ReplyRows {
  const TableSpec& spec;
  bool are_pooled;
  wire::ValueType value_type;

  bool as_stored() const { return IsFrozen(spec) && spec.dtype != DType::kFloat32 && !are_pooled; }

  size_t row_bytes() const {
    return as_stored() ? WeightBytes(spec) : wire::WireBytes(spec.dim * sizeof(float), value_type);
  }

  wire::ValueRows Read(wire::ArrayReader& values, size_t count) const {
    return as_stored() ? wire::ReadStoredValues(values, count, spec.dim, spec.dtype)
                       : wire::ReadValues(values, count, spec.dim, value_type);
  }
};

inline absl::Status CheckReplyBytes(const wire::Call& call, const wire::ArrayReader& values,
                                    size_t bytes) {
  if (values.remaining() == bytes) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(), " sent ",
                                          values.remaining(), " bytes of rows, not ", bytes));
}

}  // namespace embank::internal
