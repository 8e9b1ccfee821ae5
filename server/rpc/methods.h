// Which handler answers each call, where it runs, and who may make it.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include <absl/strings/string_view.h>

#include "common/wire/methods.h"
#include "server/rpc/guard.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

// Where a handler runs.
enum class Executor {
  kInline,  // It is brief, and stays on the thread that read the request.
  // These two read and write rows. They stay on that thread too, which saves a wake-up and finds
  // the request in cache, unless they would keep it from other calls. A move may slow the second.
  kReader,
  kWriter,
  kSlow,   // It takes long, or blocks.
  kQuery,  // It waits for a sweep over a table, and must hold up no save or move.
  // The coordinator's calls have threads of their own, because they wait for the calls that it
  // sends.
  kFromCoordinator,
  kCoordinator,
};

enum class Shape {
  kUnary,
  kGroup,         // One request, which is answered when the other ranks have sent theirs.
  kConversation,  // A reply to each of many requests.
  kWatch,         // One request, which is answered again whenever the answer changes.
};

using Handler = absl::Status (*)(const Services&, const wire::Message&, LateReply);

// Gives both forms of handler in handlers.h one signature.
template <auto handler>
// NOLINTNEXTLINE(performance-unnecessary-value-param): The handlers that wait take it over.
absl::Status AsHandler(const Services& services, const wire::Message& request, LateReply reply) {
  if constexpr (std::is_same_v<decltype(handler), Handler>) {
    return handler(services, request, std::move(reply));
  } else {
    reply.send(handler(services, request));
    return absl::OkStatus();
  }
}

struct Method {
  const char* path;
  Handler handle;
  Executor executor;
  Need need = Need::kTokenAndWritable;
  Shape shape = Shape::kUnary;

  bool MayRunOnItsReader() const {
    return executor == Executor::kInline || executor == Executor::kReader ||
           executor == Executor::kWriter;
  }

  // Writes may be waiting for such a call, with their shares of memory.
  bool KeepsCopies() const {
    return path == wire::kReplicate || path == wire::kBeat || path == wire::kShip;
  }

  // Such a call gives its share of memory back before its handler runs, or the calls that it waits
  // for might never be read.
  bool MayWaitForOtherCalls() const {
    return shape == Shape::kGroup || shape == Shape::kWatch ||
           executor == Executor::kFromCoordinator || executor == Executor::kCoordinator;
  }
};

inline constexpr std::array kMethods = {
    Method{wire::kLookup, AsHandler<HandleLookup>, Executor::kReader, Need::kReadToken},
    Method{wire::kUpdate, AsHandler<HandleUpdate>, Executor::kWriter},
    Method{wire::kAssign, AsHandler<HandleAssign>, Executor::kWriter},
    Method{wire::kDelete, AsHandler<HandleDelete>, Executor::kWriter},
    Method{wire::kScan, AsHandler<HandleScan>, Executor::kReader, Need::kToken},
    Method{wire::kReadRecords, AsHandler<HandleReadRecords>, Executor::kReader},
    Method{wire::kWriteRecords, AsHandler<HandleWriteRecords>, Executor::kWriter},
    Method{wire::kUpdateTogether, AsHandler<HandleUpdateTogether>, Executor::kWriter,
           Need::kTokenAndWritable, Shape::kGroup},
    Method{wire::kJoinGroup, AsHandler<HandleJoinGroup>, Executor::kReader},
    Method{wire::kNearest, AsHandler<HandleNearest>, Executor::kQuery, Need::kReadToken},
    Method{wire::kStats, AsHandler<HandleStats>, Executor::kQuery, Need::kReadToken},
    Method{wire::kEvict, AsHandler<HandleEvict>, Executor::kSlow},
    Method{wire::kMakeRoom, AsHandler<HandleMakeRoom>, Executor::kSlow},
    Method{wire::kCut, AsHandler<HandleCut>, Executor::kSlow},
    Method{wire::kKeepCut, AsHandler<HandleKeepCut>, Executor::kSlow},
    Method{wire::kShip, AsHandler<HandleShip>, Executor::kSlow},
    Method{wire::kActivate, AsHandler<HandleActivate>, Executor::kSlow},
    Method{wire::kBeat, AsHandler<HandleBeat>, Executor::kInline, Need::kFellowAndWritable},
    Method{wire::kReplicate, AsHandler<HandleReplicate>, Executor::kReader,
           Need::kFellowAndWritable},
    Method{wire::kDescribe, AsHandler<HandleDescribe>, Executor::kInline, Need::kReadToken},
    Method{wire::kClaim, AsHandler<HandleClaim>, Executor::kFromCoordinator,
           Need::kFellowAndWritable},
    Method{wire::kSync, AsHandler<HandleSync>, Executor::kFromCoordinator, Need::kFellow},
    Method{wire::kForm, AsHandler<HandleForm>, Executor::kCoordinator, Need::kToken},
    Method{wire::kCreateTable, AsHandler<HandleCreateTable>, Executor::kCoordinator},
    Method{wire::kStage, AsHandler<HandleStage>, Executor::kCoordinator},
    Method{wire::kReform, AsHandler<HandleReform>, Executor::kCoordinator},
    Method{wire::kCommit, AsHandler<HandleCommit>, Executor::kCoordinator},
    Method{wire::kDropTable, AsHandler<HandleDropTable>, Executor::kCoordinator},
    Method{wire::kRebalance, AsHandler<HandleRebalance>, Executor::kCoordinator},
    Method{"/grpc.health.v1.Health/Check", AsHandler<HandleHealthCheck>, Executor::kInline,
           Need::kNothing},
    Method{"/grpc.health.v1.Health/Watch", AsHandler<HandleHealthWatch>, Executor::kInline,
           Need::kNothing, Shape::kWatch},
    Method{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", AsHandler<HandleReflection>,
           Executor::kInline, Need::kReadToken, Shape::kConversation},
    Method{"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
           AsHandler<HandleReflection>, Executor::kInline, Need::kReadToken, Shape::kConversation},
};

inline const Method* FindMethod(absl::string_view path) {
  const auto* found = std::find_if(kMethods.begin(), kMethods.end(),
                                   [&](const Method& method) { return path == method.path; });
  return found == kMethods.end() ? nullptr : found;
}

}  // namespace embank
