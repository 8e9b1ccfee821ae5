#include "server/storage/marks.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/threads/atomic_max.h"

namespace embank {
namespace {

template <typename Map>
size_t BytesOfMap(const Map& map) {
  return map.capacity() * (sizeof(typename Map::value_type) + 1);
}

}  // namespace

absl::Status Marks::CheckRemembers(WriteId id) const {
  if (id.begun == 0 || id.begun > forgotten_) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "the write began so long ago that the shard no longer knows whether it has had it; if it is "
      "a new one, correct the clock of this machine, and reconnect");
}

PartitionSet Marks::SeenAt(size_t index, uint64_t sequence) const {
  PartitionSet seen(partitions_);
  if (sequence < heads_[index].sequence) {
    std::ranges::fill(seen.words(), ~uint64_t{0});
  } else if (sequence == heads_[index].sequence) {
    std::copy_n(&words_[index * words_each_], words_each_, seen.words().begin());
  }
  return seen;
}

PartitionSet Marks::Seen(WriteId id) const {
  MutexLock lock(mutex_);
  const auto found = index_of_.find(id.writer);
  return found == index_of_.end() ? PartitionSet(partitions_) : SeenAt(found->second, id.sequence);
}

size_t Marks::Advance(WriteId id) {
  auto found = index_of_.find(id.writer);
  if (found == index_of_.end()) {
    // By an eighth at a time, where a vector would double.
    if (heads_.size() == heads_.capacity()) heads_.reserve(heads_.size() * 9 / 8 + 1);
    words_.reserve(heads_.capacity() * words_each_);
    found = index_of_.emplace(id.writer, heads_.size()).first;
    heads_.push_back({.begun = id.begun});
    words_.resize(heads_.size() * words_each_);
    Recount();
  }
  const size_t index = found->second;
  Head& head = heads_[index];
  head.begun = LaterBegun(head.begun, id.begun);
  head.is_active = true;
  if (id.sequence > head.sequence) {
    head.sequence = id.sequence;
    std::fill_n(&words_[index * words_each_], words_each_, 0);
    if (!removed_.empty() && removed_.erase(id.writer) > 0) Recount();
  }
  return index;
}

PartitionSet Marks::Begin(WriteId id) {
  MutexLock lock(mutex_);
  // The mark has expired since the request was checked. Its repeat will be told so.
  if (!CheckRemembers(id).ok()) throw std::system_error(std::make_error_code(std::errc::timed_out));
  return SeenAt(Advance(id), id.sequence);
}

void Marks::Finish(WriteId id, const PartitionSet& partitions) {
  MutexLock lock(mutex_);
  const auto found = index_of_.find(id.writer);
  if (found != index_of_.end()) MarkAt(found->second, id.sequence, partitions);
}

void Marks::Add(WriteId id, const PartitionSet& partitions) {
  MutexLock lock(mutex_);
  MarkAt(Advance(id), id.sequence, partitions);
}

void Marks::MarkAt(size_t index, uint64_t sequence, const PartitionSet& partitions) {
  if (heads_[index].sequence != sequence) return;
  for (size_t i = 0; i < words_each_; ++i) words_[index * words_each_ + i] |= partitions.words()[i];
}

std::vector<uint32_t>& Marks::RemovedBy(uint64_t writer) {
  std::vector<uint32_t>& counts = removed_.try_emplace(writer, partitions_).first->second;
  Recount();
  return counts;
}

const std::vector<uint32_t>* Marks::FindRemoved(WriteId id) const {
  const auto found = removed_.find(id.writer);
  const bool is_latest =
      found != removed_.end() && heads_[index_of_.at(id.writer)].sequence == id.sequence;
  return is_latest ? &found->second : nullptr;
}

PartitionSet Marks::BeginRemoval(WriteId id) {
  PartitionSet seen = Begin(id);
  AddRemoval(id);
  return seen;
}

void Marks::AddRemoval(WriteId id) {
  MutexLock lock(mutex_);
  if (heads_[Advance(id)].sequence == id.sequence) RemovedBy(id.writer);
}

void Marks::AddRemoved(WriteId id, uint32_t partition, size_t rows) {
  MutexLock lock(mutex_);
  if (FindRemoved(id) != nullptr) removed_.at(id.writer)[partition] += rows;
}

int64_t Marks::Removed(WriteId id, const PartitionSet& partitions) const {
  MutexLock lock(mutex_);
  const std::vector<uint32_t>* const counts = FindRemoved(id);
  int64_t total = 0;
  for (uint32_t partition = 0; counts != nullptr && partition < partitions_; ++partition)
    total += partitions.Has(partition) ? (*counts)[partition] : 0;
  return total;
}

uint64_t Marks::LastSequence(uint64_t writer, const PartitionSet& partitions) const {
  MutexLock lock(mutex_);
  const auto found = index_of_.find(writer);
  if (found == index_of_.end() || partitions.empty()) return 0;
  const uint64_t latest = heads_[found->second].sequence;
  return (SeenAt(found->second, latest) & partitions).empty() ? latest - 1 : latest;
}

std::vector<Mark> Marks::Export(uint32_t partition, const PartitionSet& along) const {
  std::vector<Mark> marks;
  MutexLock lock(mutex_);
  for (const auto& [writer, index] : index_of_) {
    const auto [sequence, begun, is_active] = heads_[index];
    if ((words_[index * words_each_ + partition / 64] >> partition % 64 & 1) != 0) {
      const std::vector<uint32_t>* const counts = FindRemoved({writer, sequence});
      marks.push_back({writer, sequence, counts == nullptr ? 0 : (*counts)[partition], begun});
    } else if (sequence > 1 && (along & SeenAt(index, sequence)).empty()) {
      marks.push_back({writer, sequence - 1, 0, begun});
    }
  }
  return marks;
}

void Marks::Import(uint32_t partition, std::span<const Mark> marks, uint32_t forgotten) {
  MutexLock lock(mutex_);
  RaiseTo(forgotten_, forgotten);
  for (const Mark& mark : marks) {
    if (mark.sequence == 0) continue;
    const size_t index = Advance({mark.writer, mark.sequence, mark.begun});
    if (heads_[index].sequence != mark.sequence) continue;
    words_[index * words_each_ + partition / 64] |= uint64_t{1} << partition % 64;
    if (mark.removed != 0) RemovedBy(mark.writer)[partition] = mark.removed;
  }
}

void Marks::Erase(uint32_t partition) {
  MutexLock lock(mutex_);
  for (size_t word = partition / 64; word < words_.size(); word += words_each_)
    words_[word] &= ~(uint64_t{1} << partition % 64);
  for (auto& [writer, counts] : removed_) counts[partition] = 0;
}

// The marks that stay go into new arrays, so that the memory of the others is freed.
void Marks::Expire(uint32_t time) {
  const auto expires = [time](const Head& head) {
    return !head.is_active && head.begun != 0 && head.begun < time;
  };
  MutexLock lock(mutex_);
  const size_t staying = heads_.size() - std::ranges::count_if(heads_, expires);
  if (staying < heads_.size()) {
    absl::flat_hash_map<uint64_t, uint32_t> index_of;
    std::vector<Head> heads;
    std::vector<uint64_t> words;
    index_of.reserve(staying);
    heads.reserve(staying);
    words.reserve(staying * words_each_);
    for (const auto& [writer, index] : index_of_) {
      if (expires(heads_[index])) {
        RaiseTo(forgotten_, heads_[index].begun);
        removed_.erase(writer);
        continue;
      }
      index_of.emplace(writer, heads.size());
      heads.push_back(heads_[index]);
      const uint64_t* const own = &words_[index * words_each_];
      words.insert(words.end(), own, own + words_each_);
    }
    index_of_ = std::move(index_of);
    heads_ = std::move(heads);
    words_ = std::move(words);
    if (removed_.empty()) removed_.rehash(0);
    Recount();
  }
  for (Head& head : heads_) head.is_active = false;
}

void Marks::SetCounted(bool counted) {
  MutexLock lock(mutex_);
  is_counted_ = counted;
  Recount();
}

bool Marks::HasUndatedWriter() const {
  MutexLock lock(mutex_);
  return std::ranges::any_of(heads_, [](const Head& head) { return head.begun == 0; });
}

size_t Marks::size() const {
  MutexLock lock(mutex_);
  return heads_.size();
}

int64_t Marks::bytes() const {
  MutexLock lock(mutex_);
  return Bytes();
}

int64_t Marks::Bytes() const {
  return static_cast<int64_t>(BytesOfMap(index_of_) + heads_.capacity() * sizeof(Head) +
                              words_.capacity() * sizeof(uint64_t) + BytesOfMap(removed_) +
                              removed_.size() * partitions_ * sizeof(uint32_t));
}

void Marks::Recount() {
  const int64_t bytes = is_counted_ ? Bytes() : 0;
  reservation_.ForceGrow(bytes - std::exchange(counted_bytes_, bytes));
}

}  // namespace embank
