// Seeded random operations, on real shards and on a plain model.
#pragma once

#include "tests/support/test_cluster.h"

namespace embank::test {

// Runs them on every kind of table, and fails the test where shards and model differ. Returns every
// value that a table held after every operation, and every pooled bag.
Floats RunModel(const TestCluster& cluster, const ClientOptions& options);

// The same for tables with max_rows, on a cluster of a few partitions.
Floats RunBoundedModel(const TestCluster& cluster, int64_t partitions);

bool SameBits(const Floats& a, const Floats& b);

}  // namespace embank::test
