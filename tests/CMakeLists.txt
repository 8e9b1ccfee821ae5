find_package(GTest CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_subdirectory(fuzz)
add_subdirectory(simulation)
add_subdirectory(standin)

add_compile_options(-O0)  # Test code takes longer to optimize than to run.

embank_library(embank_test_matchers support/matchers.cc)
target_link_libraries(embank_test_matchers PUBLIC embank_common GTest::gmock)

# The reference model loops over every row, and the sanitizers are there for the product's code.
embank_library(embank_test_model support/random_run.cc support/reference_table.cc)
target_link_libraries(embank_test_model PUBLIC embank_test_cluster)
target_compile_options(embank_test_model PRIVATE -O1 -fno-sanitize=all)

embank_library(embank_test_cluster support/lossy_proxy.cc support/test_cluster.cc)
target_link_libraries(embank_test_cluster
  PUBLIC embank_cli_support embank_client embank_test_matchers)

# The test program `name`_tests, whose tests get the label `name`.
function(embank_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "SOURCES;LIBRARIES")
  if(NOT arg_FOLDER)
    set(arg_FOLDER ${name})
  endif()
  list(TRANSFORM arg_SOURCES PREPEND "${arg_FOLDER}/")
  add_executable(${name}_tests ${arg_SOURCES})
  if(NOT arg_SOURCES)
    embank_add_folders(${name}_tests ${arg_FOLDER})
  endif()
  target_include_directories(${name}_tests PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_tests PRIVATE ${arg_LIBRARIES} embank_test_matchers GTest::gmock_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 600)
endfunction()

# Pure functions.
embank_tests(unit LIBRARIES embank_cli_support embank_client embank_io embank_storage embank_wire hwy::hwy rapidcheck)
target_compile_definitions(unit_tests
  PRIVATE EMBANK_GOLDEN_CHECKPOINT="${CMAKE_CURRENT_SOURCE_DIR}/golden/checkpoint-1")

# The shard and the client in one process, without sockets: what ThreadSanitizer checks.
embank_tests(core LIBRARIES embank_client embank_dispatch embank_wire standin_gpu)

# Real shard processes and real sockets.
embank_tests(cluster LIBRARIES embank_rpc embank_test_model embank_wire nlohmann_json::nlohmann_json)
target_compile_definitions(cluster_tests
  PRIVATE EMBANK_GOLDEN="${CMAKE_CURRENT_SOURCE_DIR}/golden/golden.json"
          EMBANK_MAKE_SECRETS="${PROJECT_SOURCE_DIR}/deploy/make-secrets.sh"
          EMBANK_STANDIN_NVML="$<TARGET_FILE_DIR:standin_nvml>")
add_dependencies(cluster_tests embank_cli standin_nvml)
# It loops over millions of values.
set_source_files_properties(cluster/large_test.cc PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET word_vectors)
  add_dependencies(cluster_tests word_vectors)
else()
  set_source_files_properties(cluster/word_vectors_test.cc PROPERTIES HEADER_FILE_ONLY ON)
endif()

add_subdirectory(chaos)

# GPU shards and trainers, through the stand-in and for real. Without a GPU the real ones are skipped.
set(gpu_sources device_rows_test.cc shards_test.cc)
embank_tests(standin FOLDER gpu SOURCES ${gpu_sources}
             LIBRARIES embank_test_model standin_cuda nlohmann_json::nlohmann_json)
target_compile_definitions(standin_tests PRIVATE EMBANK_STANDIN)
add_dependencies(standin_tests embank_cli embank_standin cuda_trainer_standin)
add_test(NAME StandInGpu.SelfTest COMMAND gpu_self_test_standin)
if(TARGET cuda_trainer)
  embank_tests(gpu SOURCES ${gpu_sources}
               LIBRARIES embank_test_model embank::cuda CUDA::cudart_static nlohmann_json::nlohmann_json)
  add_dependencies(gpu_tests embank_cli cuda_trainer)
  add_executable(gpu_self_test gpu/self_test.cc)
  target_include_directories(gpu_self_test PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/common/include")
  target_link_libraries(gpu_self_test PRIVATE embank_gpu)
  add_test(NAME RealGpu.SelfTest COMMAND gpu_self_test)
else()
  add_test(NAME RealGpu.SelfTest COMMAND sh -c "echo 'this build has no GPU code'; exit 77")
endif()
set_tests_properties(RealGpu.SelfTest PROPERTIES SKIP_RETURN_CODE 77)

if(EMBANK_INSTALL AND NOT EMBANK_SANITIZE)
  foreach(way installed subdirectory)
    add_test(NAME Package.${way}
             COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh" ${way} "${PROJECT_BINARY_DIR}")
    set_tests_properties(Package.${way} PROPERTIES LABELS package RUN_SERIAL ON)
  endforeach()
  # Never built by default. It gives clang-tidy the file's compile command.
  add_executable(package_trainer EXCLUDE_FROM_ALL package/trainer.cc)
  target_link_libraries(package_trainer PRIVATE embank::client)
endif()
