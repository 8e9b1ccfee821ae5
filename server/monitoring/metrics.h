// A shard's Prometheus metrics. docs/monitoring.md lists them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <absl/status/status.h>

#include "common/threads/deadline.h"
#include "server/cluster/phase.h"
#include "server/monitoring/admission_counts.h"

namespace embank {

class Shard;

struct EndedCall {
  const char* path = nullptr;       // A method's own constant, never the caller's text.
  const char* transport = nullptr;  // A transport's own constant.
  Deadline began = {};
  absl::StatusCode code = absl::StatusCode::kOk;
  size_t request_bytes = 0;
  size_t reply_bytes = 0;
};

// In seconds since 1970.
struct Validity {
  int64_t from = 0;
  int64_t until = 0;
};

// Thread-safe.
class Metrics {
 public:
  // `certificate` is given if the shard has one.
  explicit Metrics(std::string version, std::function<Validity()> certificate = nullptr);
  ~Metrics();

  // Until it has a shard, which must outlive every scrape, the phase is kStarting.
  void Watch(const Shard& shard) { shard_ = &shard; }
  void SetStopping(bool stopping) { stopping_ = stopping; }

  void Count(const EndedCall& call);
  AdmissionCounts& admission() { return admission_; }

  Phase phase() const;
  absl::Status CheckDevice() const;
  std::string Text() const;  // In Prometheus's text format.

 private:
  class Calls;

  const std::string version_;
  const std::function<Validity()> certificate_;
  const std::unique_ptr<Calls> calls_;
  AdmissionCounts admission_;
  std::atomic<const Shard*> shard_ = nullptr;
  std::atomic<bool> stopping_ = false;
};

}  // namespace embank
