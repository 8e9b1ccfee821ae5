#include "server/storage/host_memory.h"

#include <utility>

#include "tests/support/matchers.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

class Host : public testing::Test {
 protected:
  Host() { root_.Write("proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 8388608 kB\n"); }

  std::pair<int64_t, int64_t> Read() {
    const HostMemory memory = Must(ReadHostMemory(root_.path()));
    return {memory.total, memory.available};
  }

  void Set(const std::string& file, int64_t value) {
    root_.Write("sys/fs/cgroup/" + file, std::to_string(value) + "\n");
  }

  ScratchDirectory root_;
};

TEST_F(Host, WithoutALimitIsTheMachine) {
  root_.Write("proc/self/cgroup", "4:memory:/\n0::/a\n");
  root_.Write("sys/fs/cgroup/a/memory.max", "max\n");
  Set("memory/memory.limit_in_bytes", 9223372036854771712);
  EXPECT_EQ(Read(), std::pair(16 * kGiB, 8 * kGiB));
}

TEST_F(Host, TakesTheTightestAncestorInVersion2AndCountsCacheAsFree) {
  root_.Write("proc/self/cgroup", "0::/pod/container\n");
  Set("pod/container/memory.max", 6 * kGiB);
  Set("pod/memory.max", 4 * kGiB);
  Set("pod/memory.current", 3 * kGiB);
  root_.Write("sys/fs/cgroup/pod/memory.stat", "anon 5\ninactive_file 1073741824\n");
  EXPECT_EQ(Read(), std::pair(4 * kGiB, 2 * kGiB));
}

TEST_F(Host, TakesMemoryHighForALimitWhereItIsTheLower) {
  root_.Write("proc/self/cgroup", "0::/a\n");
  root_.Write("sys/fs/cgroup/a/memory.max", "max\n");
  Set("a/memory.high", 3 * kGiB);
  EXPECT_EQ(Read(), std::pair(3 * kGiB, 3 * kGiB));
  Set("a/memory.max", 2 * kGiB);
  EXPECT_EQ(Read(), std::pair(2 * kGiB, 2 * kGiB));
}

TEST_F(Host, FindsAContainersLimitAtTheRootOfTheMountInVersion1) {
  root_.Write("proc/self/cgroup", "5:cpu:/x\n4:hugetlb,memory:/docker/abc\n");
  Set("memory/memory.limit_in_bytes", 2 * kGiB);
  Set("memory/memory.usage_in_bytes", kGiB);
  EXPECT_EQ(Read(), std::pair(2 * kGiB, kGiB));
}

TEST(DefaultLimit, IsNineTenthsOfAShareLess128MiB) {
  EXPECT_EQ(DefaultMemoryLimit(20 * kGiB, 2), 9 * kGiB - kGiB / 8);
  EXPECT_EQ(DefaultMemoryLimit(kGiB / 8, 1), kGiB / 32);
}

}  // namespace
}  // namespace embank::test
