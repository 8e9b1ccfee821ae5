// Who may make which call, on any transport.
#pragma once

#include <utility>

#include <absl/status/status.h>
#include <absl/strings/string_view.h>

#include "common/net/security.h"

namespace embank {

// What a caller has shown.
enum class Rights {
  kNoToken,
  kWrongToken,
  kRead,
  kAll,
  kNeedlessToken,  // It has shown a token to a shard that has none, and that lets everyone in.
};

// What a call asks of its caller, and of the shard.
enum class Need {
  kNothing,
  kReadToken,
  kToken,
  kTokenAndWritable,  // A shard that serves a checkpoint refuses it to all.
  // By these another shard takes this one into its cluster. Besides the token, they need this shard
  // to have a token if the other has, or it would leave that cluster's rows open.
  kFellow,
  kFellowAndWritable,
};

class Guard {
 public:
  struct Options {
    wire::Renewable<wire::Tokens> tokens = {};       // Without any, every caller has all rights.
    wire::Renewable<wire::Tokens> read_tokens = {};  // Only beside the others.
    bool read_only = false;
  };

  explicit Guard(Options options) : options_(std::move(options)) {}

  // Of both kinds, as the files have them now.
  wire::Tokens tokens() const;

  // `token` is one that a caller has shown. One that is of both kinds only reads.
  Rights RightsOfToken(absl::string_view token) const;

  // `header` is the call's "authorization" metadata, or empty.
  Rights RightsOf(absl::string_view header) const;

  // UNAUTHENTICATED or PERMISSION_DENIED.
  absl::Status Check(Rights rights, Need need) const;

 private:
  Options options_;
};

}  // namespace embank
