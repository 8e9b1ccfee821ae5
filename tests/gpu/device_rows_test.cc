// A trainer whose batches are on a GPU.
#include <cmath>
#include <random>

#include <embank/device_rows.h>

#include "common/cuda/resources.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/random_run.h"

namespace embank::test {
namespace {

// A stream, and an array on the device.
struct OnDevice {
  explicit OnDevice(size_t floats, size_t skipped = 0)
      : memory(cuda::AllocateOnDevice((floats + skipped) * sizeof(float), error)),
        start(reinterpret_cast<float*>(memory.get()) + skipped),
        size(floats) {}

  void Write(const Floats& values) const {
    ASSERT_EQ(cudaMemcpyAsync(start, values.data(), size * sizeof(float), cudaMemcpyHostToDevice,
                              stream.get()),
              cudaSuccess);
  }

  Floats Read() const {
    Floats values(size);
    EXPECT_EQ(cudaMemcpyAsync(values.data(), start, size * sizeof(float), cudaMemcpyDeviceToHost,
                              stream.get()),
              cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
    return values;
  }

  cudaError_t error = cudaSuccess;
  cuda::Stream stream = cuda::CreateStream(error);
  cuda::DeviceBytes memory;
  float* start;
  size_t size;
};

GPU_TEST(DeviceRowsGiveTheBitsOfTheHostsCalls) {
  const TestCluster cluster(2);
  const Client client = cluster.Connect();
  DeviceRows device;
  std::mt19937 random(1);
  for (const auto& [dim, skipped] : {std::pair(1, 0), {3, 0}, {64, 0}, {64, 1}, {1100, 0}}) {
    const auto create = [&, dim = dim](const char* name) {
      return Must(
          client.CreateTable({.name = name, .rows = 50, .dim = dim, .seed = 1}, {.replace = true}));
    };
    const Table ours = create("ours");
    const Table twin = create("twin");
    for (const size_t count : {1, 300, 20}) {
      Ids ids(count);
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % 50);
      const OnDevice rows(count * dim, skipped);
      ASSERT_OK(device.Lookup(ours, ids, rows.start, rows.stream.get()));
      Floats values = rows.Read();
      ASSERT_TRUE(SameBits(values, Rows(twin, ids)));
      std::shuffle(values.begin(), values.end(), random);
      rows.Write(values);
      ASSERT_OK(device.Update(ours, ids, rows.start, rows.stream.get(), {.lr = 0.3}));
      ASSERT_OK(twin.Update(ids, values, {.lr = 0.3}));
    }
    EXPECT_TRUE(SameBits(AllRows(ours), AllRows(twin))) << dim;
  }
}

GPU_TEST(LookupsThatFollowEachOtherDoNotShareTheirRows) {
  const TestCluster cluster(1);
  const Table table = Must(cluster.Connect().CreateTable({.name = "t", .rows = 2, .dim = 8}));
  const OnDevice first(8);
  const OnDevice second(8);
  DeviceRows device;
  ASSERT_OK(device.Lookup(table, {0}, first.start, first.stream.get()));
  ASSERT_OK(device.Lookup(table, {1}, second.start, second.stream.get()));
  EXPECT_EQ(second.Read(), Rows(table, {1}));
  EXPECT_EQ(first.Read(), Rows(table, {0}));
}

GPU_TEST(BadInputFromADeviceIsNamedByTheCallersPosition) {
  const TestCluster cluster(1);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t", 5, 1)));
  const OnDevice rows(3);
  DeviceRows device;
  rows.Write({1, 1, NAN});
  EXPECT_ERROR(device.Update(table, {4, 4, 2}, rows.start, rows.stream.get()), kInvalidArgument,
               "NaN at position 2");
  EXPECT_ERROR(device.Lookup(table, {4, 4, 5}, rows.start, rows.stream.get()), kOutOfRange,
               "ID 5 at position 2");
  float on_host = 0;
  EXPECT_ERROR(device.Lookup(table, {4}, &on_host, rows.stream.get()), kInvalidArgument,
               "not in device memory");
  EXPECT_THAT(AllRows(table), testing::Each(0));
  ASSERT_OK(device.Update(table, {}, nullptr, rows.stream.get()));
  EXPECT_EQ(table.step(), 1);
}

#ifdef EMBANK_STANDIN

GPU_TEST(OnlyDistinctRowsCrossTheBus) {
  const TestCluster cluster(1);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t", 5, 256)));
  const OnDevice rows(size_t{1000} * 256);
  DeviceRows device;
  const int64_t before = standin::Count().copied_bytes;
  ASSERT_OK(device.Lookup(table, Ids(1000, 3), rows.start, rows.stream.get()));
  ASSERT_OK(device.Update(table, Ids(1000, 3), rows.start, rows.stream.get()));
  EXPECT_EQ(standin::Count().copied_bytes - before,
            2 * (1024 + 1000 * 4) + 2 * 4);  // A row and an index for each ID, each way.
}

GPU_TEST(ATrainerThatRunsOutOfMemoryCanGoOn) {
  const TestCluster cluster(1);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t", 5, 1)));
  const OnDevice rows(1);
  rows.Write({-1});
  for (int point = 0; point < 3; ++point) {
    DeviceRows device;
    standin::FailAllocationAfter(point);
    EXPECT_ERROR(device.Update(table, {0}, rows.start, rows.stream.get()), kResourceExhausted,
                 "16 B", "of 16 GiB free");
    ASSERT_OK(device.Update(table, {0}, rows.start, rows.stream.get()));
  }
  EXPECT_EQ(Rows(table, {0})[0], 3);
}

#endif

}  // namespace
}  // namespace embank::test
