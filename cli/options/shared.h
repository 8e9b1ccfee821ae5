// The flags that several commands take. CLI11 is slow to compile, so this folder has only headers,
// and one source includes them.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/strings/str_cat.h>

#include "cli/commands/commands.h"
#include "cli/flags/units.h"
#include "common/base/address.h"
#include "io/base/system.h"

namespace embank::cli {

template <typename T>
CLI::Option* AddCount(CLI::App& app, const std::string& name, T& value, const std::string& help,
                      int64_t most = std::numeric_limits<T>::max(), int64_t least = 1) {
  const auto normalize = [least, most](std::string& text) -> std::string {
    const absl::StatusOr<int64_t> count = ParseCount(text);
    if (!count.ok()) return std::string(count.status().message());
    if (*count < least || *count > most)
      return absl::StrCat(text, " is not from ", least, " to ", most);
    text = absl::StrCat(*count);
    return "";
  };
  CLI::Option* option =
      app.add_option(name, value, help)->transform(CLI::Validator(normalize, ""))->type_name("N");
  return value != 0 ? option->capture_default_str() : option;
}

inline constexpr char kUsePythonForUrls[] =
    "use the Python package, which takes URLs such as s3:// and gs://, or mount the bucket";
inline constexpr char kCopyUrls[] = "copy what it names to this machine, or mount it";

// The message does not repeat the URL, which may hold a secret.
inline CLI::Validator LocalPath(const char* advice = kCopyUrls) {
  const auto check = [advice](const std::string& path) {
    return io::IsUrl(path) ? absl::StrCat("the command takes a local path, not a URL; ", advice)
                           : std::string();
  };
  return CLI::Validator(check, "");
}

// An empty name, as from an unset shell variable, must not turn a protection off.
inline CLI::Option* AddFile(CLI::App& app, const char* name, std::string& path, const char* help) {
  const auto check = [](const std::string& text) {
    return text.empty() ? "the name is empty" : "";
  };
  return app.add_option(name, path, help)
      ->type_name("FILE")
      ->check(CLI::Validator(check, ""))
      ->check(LocalPath());
}

inline void AddCredentials(CLI::App& app, Credentials& credentials) {
  app.add_option("--tls-ca", credentials.tls_ca,
                 "Use TLS, and trust these certificates (default: $EMBANK_TLS_CA)")
      ->type_name("FILE")
      ->check(LocalPath());
  app.add_option("--token-file", credentials.token_file,
                 "Holds the token (default: $EMBANK_TOKEN, or $EMBANK_TOKEN_FILE)")
      ->type_name("FILE")
      ->check(LocalPath());
}

inline void AddCluster(CLI::App& app, ClusterFlags& flags) {
  app.add_option("--cluster", flags.cluster, "The shards' addresses; any live member is enough")
      ->type_name("HOST:PORT,...")
      ->envname(kClusterVariable);
  AddCredentials(app, flags.credentials);
}

inline void AddJobFlags(CLI::App& command, JobFlags& flags) {
  AddCluster(command, flags);
  command.add_option("--timeout", flags.timeout_seconds, "How long the work may stand still")
      ->type_name("SECONDS")
      ->capture_default_str();
  command.add_flag("--json", flags.json, "Print JSON");
}

// One at a time, or CLI11 would take brackets and commas in a name apart.
inline CLI::Option* AddRepeated(CLI::App& app, const char* name, std::vector<std::string>& values,
                                const char* help) {
  const auto add = [&values](const std::string& value) { values.push_back(value); };
  return app.add_option_function<std::string>(name, add, help)->trigger_on_parse();
}

}  // namespace embank::cli
