#pragma once

#include <cstdint>
#include <string>

#include "cli/flags/shard_flags.h"
#include "cli/flags/store_flags.h"

namespace embank::cli {

struct ServeFlags {
  std::string listen = "127.0.0.1:7070";
  std::string advertise;
  std::string data_dir;
  std::string metrics_listen;
  std::string cluster;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  std::string read_token_file;
  int64_t forget_writers_after = 3600;  // Seconds.
  bool insecure = false;
  bool quiet = false;
  ShardFlags shard;
  StoreFlags store;
  std::string zone;
};

}  // namespace embank::cli
