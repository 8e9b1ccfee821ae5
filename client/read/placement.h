#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/batch/arguments.h"
#include "client/batch/shard_request.h"
#include "client/read/table_lookup.h"
#include "common/transport/shared_outputs.h"

namespace embank::internal {

// Which of a call's outputs the shards on this host may write their rows into directly.
class Placement {
 public:
  Placement() = default;  // None.

  // An output qualifies if the call fills all of the loan that it is in, because a failed lookup
  // takes the whole loan with it. `file` may be null.
  Placement(const std::shared_ptr<wire::OutputFile>& file, std::span<const LookupArguments> all,
            std::span<const std::unique_ptr<TableLookup>> lookups);

  const wire::OutputFile* file() const { return file_.get(); }  // Null if none qualifies.
  bool Has(size_t lookup) const { return file_ && offsets_[lookup]; }

  // Adds the request's places to its message. False if it has none.
  bool Write(const ShardRequest& request, wire::MessageWriter& writer) const;

  // Keeps shards that have not answered from writing to the outputs later. That erases them.
  void Disown() const;

 private:
  std::shared_ptr<wire::OutputFile> file_;
  std::span<const std::unique_ptr<TableLookup>> lookups_;
  std::vector<std::optional<size_t>> offsets_;  // In the file, for each lookup.
};

}  // namespace embank::internal
