// Which handler answers each call, where it runs, and who may make it.
#pragma once

#include <algorithm>
#include <array>

#include <absl/strings/string_view.h>

#include "common/wire/methods.h"
#include "server/rpc/guard.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

// Where a handler runs. Data calls stay on the thread that read them, which saves a wake-up and
// finds the request in cache. Calls that take long or wait go to other threads, and the
// coordinator's are kept apart because they wait for those that it sends.
// A call that waits for others starts inline, and then holds no thread.
enum class Lane { kInline, kWaiting, kSlow, kFromCoordinator, kCoordinator };

enum class Shape {
  kUnary,
  kConversation,  // A reply to each of many requests.
  kWatch,         // One request, which is answered again whenever the answer changes.
};

struct Method {
  const char* path;
  Reply (*handle)(const Services&, const wire::Message&);
  Lane lane;
  Need need = Need::kTokenAndWritable;
  Shape shape = Shape::kUnary;
  absl::Status (*begin)(const Services&, const wire::Message&,
                        LateReply) = nullptr;  // If it waits.
};

inline constexpr std::array kMethods = {
    Method{wire::kLookup, HandleLookup, Lane::kInline, Need::kReadToken},
    Method{wire::kUpdate, HandleUpdate, Lane::kInline},
    Method{wire::kAssign, HandleAssign, Lane::kInline},
    Method{wire::kDelete, HandleDelete, Lane::kInline},
    Method{wire::kScan, HandleScan, Lane::kInline, Need::kToken},
    Method{wire::kReadRecords, HandleReadRecords, Lane::kInline},
    Method{wire::kWriteRecords, HandleWriteRecords, Lane::kInline},
    Method{.path = wire::kUpdateTogether,
           .handle = nullptr,
           .lane = Lane::kWaiting,
           .begin = BeginUpdateTogether},
    Method{wire::kJoinGroup, HandleJoinGroup, Lane::kInline},
    Method{wire::kEvict, HandleEvict, Lane::kSlow},
    Method{wire::kShip, HandleShip, Lane::kSlow},
    Method{wire::kActivate, HandleActivate, Lane::kSlow},
    Method{wire::kDescribe, HandleDescribe, Lane::kInline, Need::kReadToken},
    Method{wire::kClaim, HandleClaim, Lane::kFromCoordinator},
    Method{wire::kSync, HandleSync, Lane::kFromCoordinator, Need::kToken},
    Method{wire::kForm, HandleForm, Lane::kCoordinator, Need::kToken},
    Method{wire::kCreateTable, HandleCreateTable, Lane::kCoordinator},
    Method{wire::kReform, HandleReform, Lane::kCoordinator},
    Method{wire::kCommit, HandleCommit, Lane::kCoordinator},
    Method{wire::kDropTable, HandleDropTable, Lane::kCoordinator},
    Method{wire::kRebalance, HandleRebalance, Lane::kCoordinator},
    Method{"/grpc.health.v1.Health/Check", HandleHealthCheck, Lane::kInline, Need::kNothing},
    Method{"/grpc.health.v1.Health/Watch", HandleHealthWatch, Lane::kInline, Need::kNothing,
           Shape::kWatch},
    Method{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", HandleReflection,
           Lane::kInline, Need::kReadToken, Shape::kConversation},
    Method{"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", HandleReflection,
           Lane::kInline, Need::kReadToken, Shape::kConversation},
};

inline const Method* FindMethod(absl::string_view path) {
  const auto* found = std::find_if(kMethods.begin(), kMethods.end(),
                                   [&](const Method& method) { return path == method.path; });
  return found == kMethods.end() ? nullptr : found;
}

}  // namespace embank
