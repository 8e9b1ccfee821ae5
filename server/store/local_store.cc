#include "server/store/local_store.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <utility>

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/threads/mutex.h"
#include "server/store/etcd_calls.h"

namespace embank {
namespace {

class MemoryKeys {
 public:
  etcdserverpb::TxnResponse Txn(const etcdserverpb::TxnRequest& request) {
    MutexLock lock(mutex_);
    etcdserverpb::TxnResponse reply;
    reply.set_succeeded(true);
    for (const etcdserverpb::Compare& compare : request.compare()) {
      const auto found = values_.find(compare.key());
      if (compare.has_value() ? found == values_.end() || found->second != compare.value()
                              : found != values_.end())
        reply.set_succeeded(false);
    }
    for (const etcdserverpb::RequestOp& one :
         reply.succeeded() ? request.success() : request.failure()) {
      etcdserverpb::ResponseOp& response = *reply.add_responses();
      if (one.has_request_put()) values_[one.request_put().key()] = one.request_put().value();
      if (one.has_request_delete_range()) values_.erase(one.request_delete_range().key());
      if (const auto found = values_.find(one.request_range().key()); found != values_.end())
        response.mutable_response_range()->add_kvs()->set_value(found->second);
    }
    return reply;
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::string> values_ ABSL_GUARDED_BY(mutex_);
};

class TxnCall final : public grpc::ServerGenericBidiReactor {
 public:
  explicit TxnCall(MemoryKeys& keys) : keys_(keys) { StartRead(&bytes_); }

 private:
  void OnReadDone(bool ok) override {
    const auto request =
        ok ? ParseEtcdMessage<etcdserverpb::TxnRequest>(bytes_) : absl::CancelledError();
    if (!request.ok()) return Finish({grpc::StatusCode::INVALID_ARGUMENT, "it is no transaction"});
    bytes_ = wire::ToGrpc(wire::Encode(keys_.Txn(*request)));
    StartWriteAndFinish(&bytes_, {}, grpc::Status::OK);
  }
  void OnDone() override { delete this; }

  MemoryKeys& keys_;
  grpc::ByteBuffer bytes_;
};

class ServedKeys final : public LocalStore, private grpc::CallbackGenericService {
 public:
  explicit ServedKeys(std::filesystem::path folder) : folder_(std::move(folder)) {
    server_ = grpc::ServerBuilder()
                  .AddListeningPort(ServedKeys::endpoint(), grpc::InsecureServerCredentials())
                  .RegisterCallbackGenericService(this)
                  .BuildAndStart();
  }
  ~ServedKeys() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    server_.reset();
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  bool is_serving() const { return server_ != nullptr; }
  std::string endpoint() const override { return "unix:" + (folder_ / "store").string(); }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return context->method() == kEtcdTxn ? new TxnCall(keys_)
                                         : CallbackGenericService::CreateReactor(context);
  }

  const std::filesystem::path folder_;
  MemoryKeys keys_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

// Not in $TMPDIR, whose path may be too long for a socket's.
absl::StatusOr<std::unique_ptr<LocalStore>> LocalStore::Start() {
  std::string folder = "/tmp/embank-XXXXXX";
  if (mkdtemp(folder.data()) != nullptr) {
    auto store = std::make_unique<ServedKeys>(folder);
    if (store->is_serving()) return store;
  }
  return absl::FailedPreconditionError("cannot make the store's socket in /tmp");
}

}  // namespace embank
