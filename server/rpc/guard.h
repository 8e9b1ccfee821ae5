// Who may make which call, on any transport.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/strings/string_view.h>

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
    std::string token = {};       // Without one, every caller has all rights.
    std::string read_token = {};  // Only beside the other.
    bool read_only = false;
  };

  explicit Guard(Options options);

  // The shard's own first, if it has any.
  const std::vector<std::string>& tokens() const { return tokens_; }
  static Rights RightsOfToken(size_t index) { return index == 0 ? Rights::kAll : Rights::kRead; }

  // `header` is the call's "authorization" metadata, or empty.
  Rights RightsOf(absl::string_view header) const;

  // UNAUTHENTICATED or PERMISSION_DENIED.
  absl::Status Check(Rights rights, Need need) const;

 private:
  std::vector<std::string> tokens_;
  bool read_only_;
};

}  // namespace embank
