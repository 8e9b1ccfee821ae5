#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

namespace embank {

// A store in this process's memory, for shards on this machine. It answers as much of etcd's
// service as they use, on a socket that only this user can reach, until it is destroyed.
class LocalStore {
 public:
  static absl::StatusOr<std::unique_ptr<LocalStore>> Start();
  virtual ~LocalStore() = default;

  virtual std::string endpoint() const = 0;
};

}  // namespace embank
