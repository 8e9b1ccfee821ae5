#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>

namespace embank {

// Some of a cluster's partitions, as a bit for each. Sets that meet must be of the same cluster. At
// the default number of partitions it allocates nothing.
class PartitionSet {
 public:
  PartitionSet() = default;
  // `partitions` is how many the cluster has.
  explicit PartitionSet(uint32_t partitions, std::span<const uint32_t> members = {})
      : words_(WordsFor(partitions)) {
    for (const uint32_t member : members) Add(member);
  }

  static size_t WordsFor(uint32_t partitions) { return (partitions + 63) / 64; }

  bool Has(uint32_t partition) const { return (words_[partition / 64] >> partition % 64 & 1) != 0; }
  void Add(uint32_t partition) { words_[partition / 64] |= uint64_t{1} << partition % 64; }

  int size() const {
    int count = 0;
    for (const uint64_t word : words_) count += std::popcount(word);
    return count;
  }

  std::vector<uint32_t> Members() const {  // In ascending order.
    std::vector<uint32_t> members;
    members.reserve(size());
    for (uint32_t i = 0; i < words_.size(); ++i) {
      for (uint64_t word = words_[i]; word != 0; word &= word - 1)
        members.push_back(i * 64 + std::countr_zero(word));
    }
    return members;
  }

  bool empty() const {
    return std::all_of(words_.begin(), words_.end(), [](uint64_t word) { return word == 0; });
  }

  bool Includes(const PartitionSet& other) const {
    return std::equal(words_.begin(), words_.end(), other.words_.begin(),
                      [](uint64_t own, uint64_t theirs) { return (theirs & ~own) == 0; });
  }

  PartitionSet& operator|=(const PartitionSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
    return *this;
  }
  PartitionSet& operator&=(const PartitionSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] &= other.words_[i];
    return *this;
  }
  PartitionSet& operator-=(const PartitionSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] &= ~other.words_[i];
    return *this;
  }
  friend PartitionSet operator&(PartitionSet a, const PartitionSet& b) { return a &= b; }
  friend PartitionSet operator-(PartitionSet a, const PartitionSet& b) { return a -= b; }

  std::span<uint64_t> words() { return {words_.data(), words_.size()}; }
  std::span<const uint64_t> words() const { return {words_.data(), words_.size()}; }

 private:
  absl::InlinedVector<uint64_t, 4> words_;
};

}  // namespace embank
