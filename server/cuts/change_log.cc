#include "server/cuts/change_log.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace embank {
namespace {

constexpr int64_t kBitsPerRow = 16;
constexpr int64_t kFewestBits = 1024;
// It keeps this many removed keys, or as many as the table had rows if that is more.
constexpr int64_t kFewRemovals = 65'536;

// A dense table has fewer positions than this allows bits, so it gets one bit a row.
int BitShift(StoredTable& table) {
  const auto bits =
      static_cast<uint64_t>(std::max(kBitsPerRow * table.RowsPerPartition(), kFewestBits));
  return std::max(static_cast<int>(std::bit_width(table.index().last_position())) -
                      static_cast<int>(std::bit_width(bits - 1)),
                  0);
}

}  // namespace

ChangeLog::ChangeLog(std::shared_ptr<StoredTable> table)
    : table_(std::move(table)),
      tenure_(table_->tenure()),
      shift_(BitShift(*table_)),
      partitions_(table_->partitioner().partitions()),
      removals_left_(std::max(table_->stored_rows(), kFewRemovals)) {
  try {
    table_->stripes().Add(*this);
  } catch (const std::bad_alloc&) {
    gave_up_ = true;
  }
}

ChangeLog::~ChangeLog() {
  Close();
  table_->reservation().Shrink(bytes_);
}

bool ChangeLog::Take(int64_t bytes) {
  if (table_->reservation().TryGrow(bytes)) {
    bytes_ += bytes;
  } else {
    gave_up_ = true;
  }
  return !gave_up_;
}

// If this throws, the write has changed nothing in the stripe, and will be sent again.
void ChangeLog::NoteWritten(Keys keys) {
  if (gave_up_) return;
  PerRow<uint64_t> positions(keys.ids.size());
  table_->index().Positions(keys, positions);
  PerRow<uint64_t*> words(positions.size());
  for (size_t i = 0; i < words.size(); ++i) {
    std::unique_ptr<Changes>& changes = partitions_[keys.partitions[i]];
    if (!changes) {
      const size_t count = (table_->index().last_position() >> shift_) / 64 + 1;
      if (!Take(static_cast<int64_t>(sizeof(Changes) + count * sizeof(uint64_t)))) return;
      changes = std::make_unique<Changes>(Changes{std::vector<uint64_t>(count)});
    }
    words[i] = &changes->words[(positions[i] >> shift_) / 64];
    positions[i] = uint64_t{1} << (positions[i] >> shift_) % 64;
  }
  // The loads come before any store, so that their cache misses overlap.
  const PerRow<uint64_t>& bits = positions;
  int64_t added = 0;
  for (size_t i = 0; i < words.size(); ++i) added += (*words[i] & bits[i]) == 0 ? 1 : 0;
  for (size_t i = 0; i < words.size(); ++i) *words[i] |= bits[i];
  bits_set_ += added;
}

void ChangeLog::NoteRemoved(Keys keys) {
  NoteWritten(keys);
  const int64_t count = std::ssize(keys.ids);
  const int64_t left = removals_left_ -= count;
  if (left < 0) gave_up_ = true;
  // A vector may be half empty.
  if (gave_up_ || !Take(2 * count * int64_t{sizeof(int64_t)})) return;
  for (size_t i = 0; i < keys.ids.size(); ++i)
    partitions_[keys.partitions[i]]->removed.push_back(keys.ids[i]);
}

bool ChangeLog::Has(uint32_t partition, uint64_t position) const {
  const uint64_t bit = position >> shift_;
  return partitions_[partition] && (partitions_[partition]->words[bit / 64] >> bit % 64 & 1) != 0;
}

void ChangeLog::AppendRanges(uint32_t partition, PositionRange within,
                             std::vector<PositionRange>& out) const {
  if (!partitions_[partition]) return;
  const std::vector<uint64_t>& words = partitions_[partition]->words;
  const uint64_t last = within.last >> shift_;
  for (uint64_t bit = within.first >> shift_; bit <= last; ++bit) {
    const uint64_t rest = words[bit / 64] >> bit % 64;
    if (rest == 0) {
      bit |= 63;
      continue;
    }
    bit += std::countr_zero(rest);
    if (bit > last) return;
    const uint64_t first = bit << shift_;
    out.push_back({std::max(first, within.first),
                   std::min(first + ((uint64_t{1} << shift_) - 1), within.last)});
  }
}

std::span<const int64_t> ChangeLog::removed(uint32_t partition) const {
  return partitions_[partition] ? partitions_[partition]->removed : std::span<const int64_t>();
}

}  // namespace embank
