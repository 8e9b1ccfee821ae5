add_library(bare_kernels MODULE EXCLUDE_FROM_ALL peers/bare_kernels.cc)
target_include_directories(bare_kernels PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(bare_kernels PRIVATE embank_storage)

if(EMBANK_WITH_CUDA AND EMBANK_BUILD_TESTS)  # scripts/gpu-check.sh runs it; this keeps it building.
  add_executable(gpu_bench gpu/kernels.cc)
  target_include_directories(gpu_bench PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/common/include")
  target_link_libraries(gpu_bench PRIVATE embank_gpu CUDA::cudart_static)
endif()
