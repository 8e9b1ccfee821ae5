#pragma once

#include <cstdint>

namespace embank {

inline constexpr int64_t kMaxDim = 65'536;
inline constexpr int64_t kMaxNameBytes = 255;
inline constexpr int64_t kMaxTables = 1'024;  // In a cluster.
inline constexpr int64_t kMaxPartitions = 16'384;
inline constexpr int64_t kMaxWorldSize = 16'384;  // The ranks of a group.

// The most IDs, and the most bags, that one client call takes for one table.
inline constexpr int64_t kMaxBatchIds = (int64_t{1} << 31) - 1;

// Limits on one request to one shard. The client cuts larger calls into pieces by itself, so these
// matter only to programs that speak gRPC directly. kMaxRequestBytes bounds the request, and
// separately the float32 rows that it names.
inline constexpr int64_t kMaxRequestBytes = int64_t{64} << 20;
inline constexpr int64_t kMaxRequestIds = int64_t{1} << 20;
inline constexpr int64_t kMaxRequestParts = 1'024;
inline constexpr int64_t kMaxRequestQueries = 1'024;
inline constexpr int64_t kMaxRequestResults = int64_t{1} << 18;      // Queries times k.
inline constexpr int64_t kMaxRequestHeaderBytes = int64_t{2} << 20;  // All but its arrays.

}  // namespace embank
