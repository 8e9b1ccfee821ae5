#pragma once

#include <thread>

#include "server/net/catalog_store.h"
#include "server/replication/shared_node.h"

namespace embank {

// Makes a node's calls to the store, on a thread of its own, until the node halts.
class StoreLink {
 public:
  StoreLink(SharedNode& node, CatalogStore& store)
      : node_(node), store_(store), thread_([this] { Run(); }) {}

 private:
  void Run();
  absl::StatusOr<failover::StoreAnswer> Call(const failover::StoreCall& call);

  SharedNode& node_;
  CatalogStore& store_;
  std::jthread thread_;
};

}  // namespace embank
