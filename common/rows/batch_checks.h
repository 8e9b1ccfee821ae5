// The checks that the client makes before it sends a batch, and a shard makes again on arrival.
// Their messages give the value and its position; callers add the table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

namespace embank {

absl::Status CheckIds(std::span<const int64_t> ids, int64_t rows);

// `offsets` has each bag's first position among `id_count` IDs.
absl::Status CheckOffsets(std::span<const int64_t> offsets, size_t id_count);

absl::Status CheckWeights(std::span<const float> weights);

absl::Status CheckQueries(std::span<const float> queries, size_t dim);

// The largest magnitude in `rows`, of `dim` floats each. It refuses NaN and infinity. `noun` is
// "gradient" or "value". `ids` has each row's ID, or is empty if the rows belong to bags.
absl::StatusOr<float> LargestFinite(std::span<const std::byte* const> rows, size_t dim,
                                    const char* noun, std::span<const int64_t> ids);

// A sum is surely finite, also once it is rounded, if its terms' magnitudes add up to less.
inline constexpr double kSafeSum = 1e38;

// For each of `id_count` positions, the bag it is in. `offsets` has passed CheckOffsets.
std::vector<uint32_t> BagOfEachPosition(std::span<const int64_t> offsets, size_t id_count);

}  // namespace embank
