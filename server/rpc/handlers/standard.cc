// Health and reflection. gRPC's own would bypass the token and the limit on memory for requests.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "common/base/status_macros.h"
#include "embank/v1/shard.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

using google::protobuf::FileDescriptor;
using Health = grpc::health::v1::HealthCheckResponse;
using Question = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

absl::StatusOr<Health> HealthOf(const Shard& shard, const wire::Message& message) {
  grpc::health::v1::HealthCheckRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  Health health;
  health.set_status(IsReady(shard.phase()) ? Health::SERVING : Health::NOT_SERVING);
  if (!request.service().empty() && request.service() != "embank.v1.Shard")
    health.set_status(Health::SERVICE_UNKNOWN);
  return health;
}

void Reflect(const Question& question, Response& answer) {
  const google::protobuf::DescriptorPool& pool = *Question::descriptor()->file()->pool();
  if (question.has_list_services()) {
    for (const auto* service : ServedServices())
      answer.mutable_list_services_response()->add_service()->set_name(service->full_name());
    return;
  }
  if (const std::string& type = question.all_extension_numbers_of_type();
      pool.FindMessageTypeByName(type) != nullptr) {
    answer.mutable_all_extension_numbers_response()->set_base_type_name(type);  // There are none.
    return;
  }
  const FileDescriptor* file =
      question.has_file_by_filename()
          ? pool.FindFileByName(question.file_by_filename())
          : pool.FindFileContainingSymbol(question.file_containing_symbol());
  if (file == nullptr) {
    answer.mutable_error_response()->set_error_code(static_cast<int>(absl::StatusCode::kNotFound));
    answer.mutable_error_response()->set_error_message("there is no such file or symbol");
    return;
  }
  google::protobuf::FileDescriptorProto proto;
  file->CopyTo(&proto);
  file->CopyJsonNameTo(&proto);
  answer.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
}

}  // namespace

std::vector<const google::protobuf::ServiceDescriptor*> ServedServices() {
  std::vector<const google::protobuf::ServiceDescriptor*> services;
  for (const FileDescriptor* file :
       {v1::DescribeRequest::descriptor()->file(), Health::descriptor()->file(),
        Question::descriptor()->file()}) {
    for (int i = 0; i < file->service_count(); ++i) services.push_back(file->service(i));
  }
  return services;
}

Reply HandleHealthCheck(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const Health health, HealthOf(services.shard, message));
  if (health.status() == Health::SERVICE_UNKNOWN) return absl::NotFoundError("no such service");
  return wire::MessageWriter(services.reply_memory).Finish(health);
}

Reply HandleHealthWatch(const Services& services, const wire::Message& message) {
  // The request is kept for as long as the watch lasts.
  EMBANK_RETURN_IF_ERROR(CheckLimit("bytes", static_cast<int64_t>(message.size()), 1024));
  EMBANK_ASSIGN_OR_RETURN(const Health health, HealthOf(services.shard, message));
  return wire::Encode(health);
}

Reply HandleReflection(const Services& /*services*/, const wire::Message& message) {
  Response answer;
  Question& question = *answer.mutable_original_request();
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, question).status());
  answer.set_valid_host(question.host());
  Reflect(question, answer);
  return wire::Encode(answer);
}

}  // namespace embank
