// The loops over a table's records on the CPU. They take addresses and random keys, one for each
// record, and know nothing of IDs, partitions or locks. Rows outside the table are float32. Nothing
// needs alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/rows/row_groups.h"
#include "server/kernels/device.h"

namespace embank::cpu {

// Gives each record its initial weights and optimizer state.
void Initialize(const RecordFormat& format, const InitRule& rule, StateValues state,
                Records records, std::span<const uint64_t> keys);

// Adds each record's weights to its row of `out`, times its scale unless `scales` is empty. Both
// records and rows may repeat.
void Accumulate(const RecordFormat& format, Records records, std::span<const float> scales,
                OutRows out);

// Takes one optimizer step. Records are distinct. Only bfloat16 needs `keys`.
void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
            std::span<const uint64_t> keys);

// The same, where each record's gradient is the sum of its group in `which`. A sum is made just
// before it is used, while the record is still on its way from memory.
void UpdateBySums(const RecordFormat& format, const UpdateRule& rule, Records records,
                  const RowGroups& gradients, std::span<const uint32_t> which,
                  std::span<const uint64_t> keys);

}  // namespace embank::cpu
