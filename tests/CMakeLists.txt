find_package(GTest CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_compile_options(-O0)  # Test code takes longer to optimize than to run.

embank_library(embank_test_matchers support/matchers.cc)
target_link_libraries(embank_test_matchers PUBLIC embank_common GTest::gmock)

embank_library(embank_test_cluster
  support/lossy_proxy.cc support/reference_table.cc support/test_cluster.cc)
target_compile_definitions(embank_test_cluster PUBLIC EMBANK_BINARY="$<TARGET_FILE:embank_cli>")
target_link_libraries(embank_test_cluster
  PUBLIC embank_cli_support embank_client embank_test_matchers)

# The test program `name`_tests, whose tests get the label `name`.
function(embank_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM arg_SOURCES PREPEND "${name}/")
  add_executable(${name}_tests ${arg_SOURCES})
  target_include_directories(${name}_tests PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_tests PRIVATE ${arg_LIBRARIES} embank_test_matchers GTest::gmock_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 600)
endfunction()

# Pure functions.
embank_tests(unit
  SOURCES host_memory_test.cc message_test.cc parsing_test.cc routing_test.cc
  LIBRARIES embank_cli_support embank_client embank_storage embank_wire rapidcheck)

# The shard without gRPC: what ThreadSanitizer checks.
embank_tests(core SOURCES coordinator_test.cc storage_test.cc LIBRARIES embank_cluster)

# Real shard processes and real sockets.
embank_tests(cluster
  SOURCES calls_test.cc cli_test.cc exactly_once_test.cc failures_test.cc formation_test.cc
          golden_test.cc large_test.cc model_test.cc pipeline_test.cc raw_requests_test.cc
          shared_memory_test.cc tables_test.cc wire_dtype_test.cc
  LIBRARIES embank_storage embank_test_cluster embank_wire nlohmann_json::nlohmann_json)
target_compile_definitions(cluster_tests
  PRIVATE EMBANK_GOLDEN="${CMAKE_CURRENT_SOURCE_DIR}/golden/golden.json")
add_dependencies(cluster_tests embank_cli)
# These loop over millions of values.
set_source_files_properties(
  cluster/large_test.cc cluster/model_test.cc support/reference_table.cc
  PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET word_vectors)
  target_sources(cluster_tests PRIVATE cluster/word_vectors_test.cc)
  set_source_files_properties(cluster/word_vectors_test.cc
    PROPERTIES COMPILE_DEFINITIONS EMBANK_WORD_VECTORS="$<TARGET_FILE:word_vectors>")
  add_dependencies(cluster_tests word_vectors)
endif()

add_test(NAME Includes.FollowTheArchitecture COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check_includes.sh")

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
