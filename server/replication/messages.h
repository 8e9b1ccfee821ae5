// The protocol's values as protobuf messages. What is read is checked first.
#pragma once

#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "embank/v1/shard.pb.h"
#include "server/failover/local_copies.h"
#include "server/failover/roster.h"

namespace embank {

v1::Roster RosterToProto(const failover::Roster& roster);
absl::StatusOr<failover::SharedRoster> RosterFromProto(const v1::Roster& proto);

// As the store has it.
absl::StatusOr<failover::SharedRoster> ParseRoster(const std::string& bytes);
std::string TagOf(uint64_t cluster, uint64_t version);

// `name` is the cluster's. A beat with another is FAILED_PRECONDITION.
wire::Message EncodeBeat(const failover::Beat& beat, const std::string& name);
absl::StatusOr<failover::Beat> DecodeBeat(const wire::Message& message, const std::string& name);

// The entries have no bodies.
std::string SerializeCopies(const failover::SavedCopies& saved);
absl::StatusOr<failover::SavedCopies> ParseCopies(const std::string& bytes);

}  // namespace embank
