#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "common/model/partitioner.h"

namespace embank {

// Gives each partition an owner. An owner is an index into a list that the map's holder keeps, such
// as a layout's members.
class PartitionMap {
 public:
  PartitionMap() = default;
  explicit PartitionMap(std::vector<uint32_t> owners) : owners_(std::move(owners)) {}

  uint32_t PartitionCount() const { return static_cast<uint32_t>(owners_.size()); }
  Partitioner partitioner() const { return Partitioner(PartitionCount()); }

  uint32_t OwnerOf(uint32_t partition) const { return owners_[partition]; }
  void SetOwner(uint32_t partition, uint32_t owner) { owners_[partition] = owner; }

  bool HasPartitions(uint32_t owner) const {
    return std::find(owners_.begin(), owners_.end(), owner) != owners_.end();
  }

  std::vector<uint32_t> PartitionsOf(uint32_t owner) const {
    std::vector<uint32_t> partitions;
    for (uint32_t partition = 0; partition < owners_.size(); ++partition) {
      if (owners_[partition] == owner) partitions.push_back(partition);
    }
    return partitions;
  }

  // Every partition's owner, for code that stores or plans the whole map.
  std::span<const uint32_t> owners() const { return owners_; }

  bool operator==(const PartitionMap&) const = default;

 private:
  std::vector<uint32_t> owners_;
};

}  // namespace embank
