// Features are the names of what a shard can do, such as "optimizer:adagrad". Protobuf drops the
// fields that a shard does not know, so an older shard would silently ignore a newer setting. Each
// shard therefore lists its features, and whoever needs one checks that list first.
#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>
#include <embank/table_spec.h>

namespace embank {

using Features = std::vector<std::string>;

inline constexpr char kGroupBags[] = "group:bags";          // A group's parts may have bags.
inline constexpr char kMarksExpire[] = "marks:expire";      // It heeds Parcel::forgotten.
inline constexpr char kTableRestores[] = "restore:tables";  // It knows tables' epochs.
inline constexpr char kUpdateBeta1[] = "update:beta1";      // It heeds Part::beta1.
inline constexpr char kCuts[] = "cuts";
inline constexpr char kCopies[] = "copies";  // It heeds what a copy or a mirror sets in a commit.

// What release 0.1.0 can do. Its shards list no features, so this list stands in for theirs, and
// must never change.
const Features& ReleaseFeatures();

// What the shards of this build can do.
const Features& ShardFeatures();

// What a shard needs to hold this table: its stored type, its initializer, its optimizer, and each
// setting that differs from its default.
Features FeaturesOf(const TableSpec& spec);

// Whether every shard has them all, however old it is.
bool AreInRelease(const Features& features);

// Fails with UNIMPLEMENTED, and says to upgrade the shard at `address`, unless the features that it
// `listed` include all that are `needed`.
absl::Status CheckFeatures(const std::string& address, const Features& listed,
                           const Features& needed);

}  // namespace embank
