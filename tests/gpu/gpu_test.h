// These tests are built twice: against the stand-in, and where nvcc is installed against CUDA.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>

#include "tests/support/test_cluster.h"

namespace embank::test {

#ifdef EMBANK_STANDIN
inline constexpr char kProgramSuffix[] = "_standin";
#define GPU_TEST(name) TEST_F(StandInGpu, name)
#else
inline constexpr char kProgramSuffix[] = "";
#define GPU_TEST(name) TEST_F(RealGpu, name)
#endif

inline std::string GpuProgram(const std::string& name) { return Program(name + kProgramSuffix); }

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (int count = 0; cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return;
    ASSERT_EQ(std::getenv("EMBANK_TEST_NEEDS_GPU"), nullptr) << "there is no GPU";
    GTEST_SKIP() << "needs a GPU";
  }
};

using StandInGpu = GpuTest;
using RealGpu = GpuTest;

}  // namespace embank::test
