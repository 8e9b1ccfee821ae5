// What `embank mirror` tells of itself, in Prometheus's terms. docs/monitoring.md lists the
// metrics.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/monitoring/http_server.h"

namespace embank {

// Thread-safe.
class MirrorMetrics {
 public:
  explicit MirrorMetrics(const std::vector<std::string>& tables);

  // The copy has all that was written before `began`.
  void NoteSync(const std::string& table, Deadline began, int64_t rows);
  void NoteFailure(const std::string& table, bool was_taken_over);

  HttpServer::Pages Pages() const;  // They refer to this.

 private:
  struct Table {
    Deadline fresh_at = Clock::now();
    int64_t syncs = 0;
    int64_t rows = 0;
    int64_t failures = 0;
    bool was_taken_over = false;
  };

  std::string Text() const;
  HttpServer::Probe Readiness() const;

  mutable Mutex mutex_;
  std::map<std::string, Table> tables_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank
