# The GPU code, built by the C++ compiler against cuda_runtime.h here.
set(root "${PROJECT_SOURCE_DIR}")
set_source_files_properties(
  "${root}/server/kernels/cuda/kernels.cu" "${root}/client/cuda/kernels.cu"
  "${root}/examples/cuda_trainer/model.cu" PROPERTIES LANGUAGE CXX)
add_compile_options(-O1 -fno-strict-aliasing)

embank_library(standin_runtime cuda_runtime.cc)
target_include_directories(standin_runtime PUBLIC . "${root}/common/include")

embank_library(standin_gpu
  "${root}/server/kernels/cuda/device.cc" "${root}/server/kernels/cuda/kernels.cu")
target_link_libraries(standin_gpu PUBLIC standin_runtime)

embank_library(standin_cuda "${root}/client/cuda/device_rows.cc" "${root}/client/cuda/kernels.cu")
target_link_libraries(standin_cuda PUBLIC embank_client standin_runtime)

function(standin_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM arg_SOURCES PREPEND "${root}/")
  add_executable(${name}_standin ${arg_SOURCES})
  target_include_directories(${name}_standin PRIVATE "${root}")
  target_link_libraries(${name}_standin PRIVATE ${arg_LIBRARIES})
endfunction()

standin_program(embank SOURCES cli/main.cc LIBRARIES embank_commands standin_gpu)
standin_program(gpu_self_test SOURCES tests/gpu/self_test.cc LIBRARIES standin_gpu)
standin_program(cuda_trainer SOURCES examples/cuda_trainer/main.cc examples/cuda_trainer/model.cu
                LIBRARIES standin_cuda)

add_library(standin_nvml SHARED nvml.cc)
# Its callers know a GPU only as an opaque pointer, which Clang takes for the wrong type.
target_compile_options(standin_nvml PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
set_target_properties(standin_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/nvml")

# Never built by default. It gives clang-tidy the file's compile command on any machine.
standin_program(gpu_bench SOURCES bench/gpu/kernels.cc LIBRARIES standin_gpu)
set_target_properties(gpu_bench_standin PROPERTIES EXCLUDE_FROM_ALL ON)
