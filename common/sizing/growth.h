// The steps in which a growing table takes memory. Shards allocate by them, and a restore works out
// from them exactly what it needs.
#pragma once

#include <cstddef>
#include <cstdint>

namespace embank {

// Records come in slabs. So that a small table stays small, the first slab's worth comes in pieces,
// each as large as all before it.
struct SlabShape {
  struct Piece {
    size_t records;
    size_t bytes;    // To allocate.
    size_t charged;  // To the shard's budget.
  };

  size_t records;
  size_t bytes;

  size_t FirstPieces() const;  // How many make up the first slab's worth.
  // The table's allocation with this number, from 0.
  Piece At(size_t index) const;
  double BytesFor(int64_t rows) const;
  double WholeSlabsFor(int64_t rows) const;  // In bytes. A shard of release 0.1.0 takes this.
};

SlabShape SlabFor(size_t record_bytes, int64_t memory_limit);

// Each partition's index grows by half at a time. Its phase picks where between one size and the
// next its sizes lie.
inline constexpr uint32_t kIndexPhases = 1024;
inline constexpr size_t kIndexEntryBytes = 16;

inline bool IndexHolds(size_t entries, size_t keys) { return keys * 5 <= entries * 4; }

size_t IndexEntries(size_t keys, uint32_t phase);

// The phase in which the index for `keys` is smallest. No other is over half as large again.
uint32_t TightestPhase(size_t keys);

}  // namespace embank
