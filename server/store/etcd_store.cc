#include "server/store/etcd_store.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/grpc_types.h"
#include "common/net/security.h"
#include "server/store/etcd_calls.h"

namespace embank {
namespace {

using etcdserverpb::Compare;

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReadEtcdCredentials(
    const EtcdOptions& options) {
  if (options.ca.empty()) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions files;
  EMBANK_ASSIGN_OR_RETURN(files.pem_root_certs, wire::ReadCertificates(options.ca));
  if (!options.certificate.empty()) {
    EMBANK_ASSIGN_OR_RETURN(files.pem_cert_chain, wire::ReadCertificates(options.certificate));
    EMBANK_ASSIGN_OR_RETURN(files.pem_private_key,
                            wire::ReadKey(options.key, files.pem_cert_chain));
  }
  return grpc::SslCredentials(files);
}

class EtcdStore final : public CatalogStore {
 public:
  explicit EtcdStore(EtcdOptions options)
      : options_(std::move(options)),
        address_(absl::StrJoin(options_.endpoints, ",")),
        tag_key_(absl::StrCat("/embank/", options_.name, "/version")),
        value_key_(absl::StrCat("/embank/", options_.name, "/catalog")) {}

  const std::string& address() const override { return address_; }

  // An endpoint that fails at once leaves time for the next.
  absl::StatusOr<Answer> Call(const Exchange& exchange, absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    const etcdserverpb::TxnRequest request = RequestFor(exchange);
    absl::StatusOr<etcdserverpb::TxnResponse> reply;
    for (size_t tries = 0; tries < options_.endpoints.size() && absl::Now() < deadline; ++tries) {
      reply = Send(request, deadline);
      if (reply.ok()) break;
      stub_.reset();
      ++endpoint_;
    }
    EMBANK_RETURN_IF_ERROR(reply.status());
    if (reply->succeeded()) return Answer{true};
    if (reply->responses_size() != 1) return absl::InternalError("it does not answer like etcd");
    const auto& found = reply->responses(0).response_range().kvs();
    return found.empty() ? Answer() : Answer{false, found[0].value()};
  }

 private:
  etcdserverpb::TxnRequest RequestFor(const Exchange& exchange) const {
    etcdserverpb::TxnRequest request;
    Compare& compare = *request.add_compare();
    compare.set_key(tag_key_);
    compare.set_target(exchange.expected.empty() ? Compare::CREATE : Compare::VALUE);
    exchange.expected.empty() ? compare.set_create_revision(0)
                              : compare.set_value(exchange.expected);
    for (const auto& [key, value] :
         {std::tie(tag_key_, exchange.tag), std::tie(value_key_, exchange.value)}) {
      if (exchange.action == Action::kErase)
        request.add_success()->mutable_request_delete_range()->set_key(key);
      if (exchange.action != Action::kPut) continue;
      etcdserverpb::PutRequest& put = *request.add_success()->mutable_request_put();
      put.set_key(key);
      put.set_value(value);
    }
    request.add_failure()->mutable_request_range()->set_key(value_key_);
    return request;
  }

  absl::StatusOr<etcdserverpb::TxnResponse> Send(const etcdserverpb::TxnRequest& request,
                                                 absl::Time deadline) {
    if (!stub_) {
      EMBANK_ASSIGN_OR_RETURN(const auto credentials, ReadEtcdCredentials(options_));
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
      arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
      arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      const std::string& endpoint = options_.endpoints[endpoint_ % options_.endpoints.size()];
      stub_.emplace(grpc::CreateCustomChannel(endpoint, credentials, arguments));
    }
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    grpc::CompletionQueue queue;
    grpc::ByteBuffer bytes;
    grpc::Status status;
    const auto call =
        stub_->PrepareUnaryCall(&context, kEtcdTxn, wire::ToGrpc(wire::Encode(request)), &queue);
    call->StartCall();
    call->Finish(&bytes, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    if (!status.ok()) return absl::UnavailableError(status.error_message());
    return ParseEtcdMessage<etcdserverpb::TxnResponse>(bytes);
  }

  const EtcdOptions options_;
  const std::string address_;
  const std::string tag_key_;
  const std::string value_key_;
  size_t endpoint_ = 0;
  std::optional<grpc::GenericStub> stub_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CatalogStore>> OpenEtcd(EtcdOptions options) {
  EMBANK_RETURN_IF_ERROR(About("etcd's credentials", ReadEtcdCredentials(options).status()));
  return std::make_unique<EtcdStore>(std::move(options));
}

}  // namespace embank
