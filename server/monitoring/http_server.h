#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "common/base/descriptor.h"

struct event;
struct event_base;
struct evhttp;

namespace embank {

// Answers /metrics, /healthz and /readyz until it is destroyed.
//
// It is an event loop. prometheus-cpp's own server takes a thread for each connection, so a few
// idle ones would fail the liveness probe, and get the shard killed.
class HttpServer {
 public:
  struct Probe {
    bool is_good;
    std::string text;
  };
  // They are called on the server's thread.
  struct Pages {
    std::function<std::string()> metrics;
    std::function<Probe()> health;
    std::function<Probe()> readiness;
  };

  // `address` comes from ResolveListenAddress. Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HostPort& address, Pages pages);
  ~HttpServer();

  int port() const { return port_; }

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  HttpServer();

  const Descriptor stop_;  // An eventfd.
  const Owned<event_base> base_;
  const Owned<evhttp> http_;
  const Owned<event> stop_event_;
  Pages pages_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace embank
