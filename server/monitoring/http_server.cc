#include "server/monitoring/http_server.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "server/net/descriptors.h"
#include "server/net/listener.h"

namespace embank {
namespace {

struct Page {
  int code = HTTP_OK;
  std::string body;
};

Page Get(absl::string_view path, const HttpServer::Pages& pages) {
  if (path == "/metrics") return {HTTP_OK, pages.metrics()};
  if (path != "/healthz" && path != "/readyz")
    return {HTTP_NOTFOUND, "try /metrics, /healthz or /readyz\n"};
  const auto [is_good, text] = path == "/healthz" ? pages.health() : pages.readiness();
  return {is_good ? HTTP_OK : HTTP_SERVUNAVAIL, absl::StrCat(text, "\n")};
}

void Answer(evhttp_request* request, void* pages) {
  const char* path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  Page page{HTTP_INTERNAL, ""};
  IgnoringExhaustion(
      [&] { page = Get(absl::NullSafeStringView(path), *static_cast<HttpServer::Pages*>(pages)); });
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  if (evhttp_request_get_command(request) == EVHTTP_REQ_GET)
    evbuffer_add(evhttp_request_get_output_buffer(request), page.body.data(), page.body.size());
  evhttp_send_reply(request, page.code, nullptr, nullptr);
}

void Stop(evutil_socket_t /*file*/, int16_t /*events*/, void* base) {
  event_base_loopbreak(static_cast<event_base*>(base));
}

// Lets new connections wait in the system's queue for a moment. Else libevent would spin.
void Pause(evconnlistener* listener, void* /*unused*/) {
  const auto resume = [](evutil_socket_t /*file*/, int16_t /*events*/, void* paused) {
    evconnlistener_enable(static_cast<evconnlistener*>(paused));
  };
  const timeval moment{0, 5000};
  if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
                      &moment) == 0)
    evconnlistener_disable(listener);
}

// Runs for each new connection. Null leaves its buffers to libevent.
bufferevent* PauseIfCrowded(event_base* /*base*/, void* argument) {
  auto* const listener = static_cast<evconnlistener*>(argument);
  const Descriptor next(fcntl(evconnlistener_get_fd(listener), F_DUPFD_CLOEXEC, 0));
  if (!next || AreDescriptorsScarce(next.get(), kSpareOfProbes)) Pause(listener, nullptr);
  return nullptr;
}

}  // namespace

HttpServer::HttpServer()
    : stop_(eventfd(0, EFD_CLOEXEC)),
      base_(event_base_new(), event_base_free),
      http_(evhttp_new(base_.get()), evhttp_free),
      stop_event_(event_new(base_.get(), stop_.get(), EV_READ, Stop, base_.get()), event_free) {}

HttpServer::~HttpServer() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const HostPort& address,
                                                              Pages pages) {
  std::unique_ptr<HttpServer> server(new HttpServer());
  server->pages_ = std::move(pages);
  evhttp* const http = server->http_.get();
  EMBANK_ASSIGN_OR_RETURN(BoundSocket port, ListenOn(address));
  evhttp_bound_socket* bound = nullptr;
  if (server->stop_ && server->base_ && http != nullptr && server->stop_event_ &&
      event_add(server->stop_event_.get(), nullptr) == 0 &&
      evutil_make_socket_nonblocking(port.socket.get()) == 0)
    bound = evhttp_accept_socket_with_handle(http, port.socket.get());
  if (bound == nullptr) return CannotListen(address, std::generic_category().message(errno));
  port.socket.Release();
  server->port_ = port.port;
  evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_max_headers_size(http, 16 << 10);
  evhttp_set_max_body_size(http, 0);
  evhttp_set_timeout(http, 10);
  evconnlistener* const listener = evhttp_bound_socket_get_listener(bound);
  evconnlistener_set_error_cb(listener, Pause);
  evhttp_set_bevcb(http, PauseIfCrowded, listener);
  evhttp_set_gencb(http, Answer, &server->pages_);
  server->thread_ = std::thread(event_base_dispatch, server->base_.get());
  return server;
}

}  // namespace embank
