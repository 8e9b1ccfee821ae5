#include "server/storage/record_pool.h"

#include <algorithm>
#include <bit>
#include <new>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

std::string FormatSize(size_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

}  // namespace

RecordPool::RecordPool(size_t record_bytes, TableMemory memory, Reservation& reservation)
    : memory_(std::move(memory)),
      reservation_(reservation),
      record_bytes_(record_bytes),
      shape_(SlabFor(record_bytes, memory_.budget.limit())),
      shift_(static_cast<int>(std::bit_width(shape_.records - 1))) {
  const size_t overdraft = 2 * kMaxRequestBytes / shape_.bytes + 1;
  most_slabs_ =
      std::min({(size_t{1} << (32 - shift_)) - 1,
                2 * (memory_.budget.limit() / shape_.bytes) + shape_.FirstPieces() + overdraft,
                size_t{1} << 17});
  absl::StatusOr<Pages> pages = MapPages(most_slabs_ * sizeof(std::byte*));
  if (!pages.ok()) throw std::bad_alloc();
  starts_memory_ = *std::move(pages);
  starts_ = reinterpret_cast<std::byte**>(starts_memory_.get());
}

absl::Status RecordPool::Take(size_t count, std::vector<uint32_t>& numbers) {
  numbers.reserve(numbers.size() + count);
  MutexLock lock(mutex_);
  EMBANK_RETURN_IF_ERROR(MakeRoom(count));
  TakeFromSlabs(slabs_.size(), count, numbers);
  return absl::OkStatus();
}

absl::Status RecordPool::Expect(size_t count) {
  MutexLock lock(mutex_);
  return MakeRoom(count);
}

absl::Status RecordPool::MakeRoom(size_t count) {
  std::vector<size_t> indexes;
  for (size_t index = 0, room = capacity_; room < used_ + count; ++index) {
    if (index < slabs_.size() && slabs_[index].memory) continue;
    room += shape_.At(indexes.emplace_back(index)).records;
  }
  return indexes.empty() ? absl::OkStatus() : AddSlabs(indexes);
}

void RecordPool::TakeUpTo(uint32_t limit, size_t count, std::vector<uint32_t>& numbers) {
  numbers.reserve(numbers.size() + count);
  MutexLock lock(mutex_);
  TakeFromSlabs(std::min<size_t>(limit >> shift_, slabs_.size()), count, numbers);
}

absl::Status RecordPool::AddSlabs(std::span<const size_t> indexes) {
  int64_t bytes = 0;
  for (const size_t index : indexes) bytes += static_cast<int64_t>(shape_.At(index).charged);
  const auto refuse = [&](const auto&... reason) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its new rows need ", FormatSize(bytes), " more, but ", reason...));
  };
  if (memory_.device.is_host()) {
    if (const int64_t left = memory_.available_on_host(); bytes > left - TableMemory::Spare()) {
      return refuse("the shard's machine or cgroup has only ", FormatSize(left), " left");
    }
  }
  if (bytes > memory_.budget.limit() && !Overdraft::IsAllowed())
    return refuse("the shard's limit is ", FormatSize(memory_.budget.limit()));
  std::vector<Slab> added(indexes.size());
  for (size_t i = 0; i < added.size(); ++i) {
    added[i].records = shape_.At(indexes[i]).records;
    added[i].taken.resize((added[i].records + 63) / 64);
  }
  if (slabs_.size() <= indexes.back()) slabs_.resize(indexes.back() + 1);
  if (!reservation_.TryGrow(bytes)) {
    return refuse("the shard has ", FormatSize(memory_.budget.free()), " of ",
                  FormatSize(memory_.budget.limit()), " free");
  }
  std::string refusal =
      indexes.back() >= most_slabs_ ? "one shard holds no more rows of one table" : "";
  for (size_t i = 0; i < added.size() && refusal.empty(); ++i)
    added[i].memory = memory_.device.Allocate(shape_.At(indexes[i]).bytes, refusal);
  if (!refusal.empty()) {
    reservation_.Shrink(bytes);
    return refuse(refusal);
  }
  for (size_t i = 0; i < added.size(); ++i) {
    capacity_ += added[i].records;
    starts_[indexes[i]] = added[i].memory.get();
    slabs_[indexes[i]] = std::move(added[i]);
  }
  first_open_ = std::min(first_open_, indexes.front());
  return absl::OkStatus();
}

void RecordPool::TakeFromSlabs(size_t slab_limit, size_t count, std::vector<uint32_t>& numbers) {
  for (; first_open_ < slab_limit; ++first_open_) {
    Slab& slab = slabs_[first_open_];
    for (; count > 0 && slab.used < slab.records; --count, ++slab.used, ++used_) {
      while (~slab.taken[slab.first_free_word] == 0) ++slab.first_free_word;
      uint64_t& word = slab.taken[slab.first_free_word];
      const int bit = std::countr_one(word);
      word |= uint64_t{1} << bit;
      numbers.push_back(
          static_cast<uint32_t>((first_open_ << shift_) + slab.first_free_word * 64 + bit + 1));
    }
    if (count == 0) return;
  }
}

void RecordPool::Give(std::span<const uint32_t> numbers) {
  if (numbers.empty()) return;
  MutexLock lock(mutex_);
  for (uint32_t number : numbers) {
    const size_t index = (number - 1) >> shift_;
    const size_t record = (number - 1) - (index << shift_);
    Slab& slab = slabs_[index];
    slab.taken[record / 64] &= ~(uint64_t{1} << record % 64);
    slab.first_free_word = std::min(slab.first_free_word, record / 64);
    first_open_ = std::min(first_open_, index);
    --used_;
    if (--slab.used == 0) FreeSlab(index);
  }
}

void RecordPool::FreeSlab(size_t index) {
  capacity_ -= std::exchange(slabs_[index], {}).records;
  reservation_.Shrink(static_cast<int64_t>(shape_.At(index).charged));
}

uint32_t RecordPool::PackedLimit() {
  MutexLock lock(mutex_);
  size_t end = 0;
  for (size_t capacity = 0; capacity < used_; ++end) capacity += slabs_[end].records;
  return static_cast<uint32_t>(end << shift_);
}

}  // namespace embank
