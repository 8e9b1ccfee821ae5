#pragma once

#include <cstdint>
#include <optional>

#include <embank/table_spec.h>

namespace embank {

// A growing table's index has 16 bytes an entry, and is two thirds full on average.
inline constexpr int64_t kIndexBytesPerRow = 25;

// With max_rows, it also lists some of its oldest rows.
inline constexpr int64_t kAgeBytesPerRow = 3;

// What a shard with this limit needs to take in `rows` of the table. For a growing one it is an
// estimate.
double LoadedBytes(const TableSpec& spec, int64_t rows, int64_t memory_limit);

// The fewest shards, with `shard_bytes` free each, among which a new cluster can deal `partitions`
// partitions of the table with all its rows stored. Nothing if no number will do.
std::optional<int64_t> ShardsFor(const TableSpec& spec, uint32_t partitions, int64_t shard_bytes);

}  // namespace embank
