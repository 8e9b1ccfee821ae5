add_library(bare_kernels MODULE EXCLUDE_FROM_ALL peers/bare_kernels.cc)
target_include_directories(bare_kernels PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(bare_kernels PRIVATE embank_storage)
