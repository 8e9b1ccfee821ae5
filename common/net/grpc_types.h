// Conversions to and from gRPC's types. gRPC's headers are slow to compile: include this sparingly.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include "common/wire/message.h"

namespace embank::wire {

// The largest frame HTTP/2 allows. At the default of 16 KiB, frame headers chop up every payload.
inline constexpr int kHttp2FrameBytes = (1 << 24) - 1;

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// Shares the message's bytes, which then live until gRPC has done with them.
inline grpc::ByteBuffer ToGrpc(const Message& message) {
  using Owner = std::shared_ptr<const void>;
  std::vector<grpc::Slice> slices;
  slices.reserve(message.fragments.size());
  for (Bytes fragment : message.fragments) {
    slices.emplace_back(
        const_cast<std::byte*>(fragment.data()), fragment.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(message.owner));
  }
  return {slices.data(), slices.size()};
}

// Shares the buffer's bytes.
inline absl::StatusOr<Message> FromGrpc(const grpc::ByteBuffer& buffer) {
  auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!buffer.Dump(slices.get()).ok()) {
    return absl::InvalidArgumentError("the call carried no readable message");
  }
  Message message;
  message.fragments.reserve(slices->size());
  for (const grpc::Slice& slice : *slices) {
    message.fragments.emplace_back(reinterpret_cast<const std::byte*>(slice.begin()), slice.size());
  }
  message.owner = std::move(slices);
  return message;
}

}  // namespace embank::wire
