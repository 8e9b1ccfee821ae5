find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

embank_library(embank_cli_support process.cc units.cc)
target_link_libraries(embank_cli_support PUBLIC embank_common)

add_executable(embank_cli bench.cc local.cc local_shards.cc main.cc serve.cc status.cc)
target_include_directories(embank_cli PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(embank_cli PRIVATE EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_cli
  PRIVATE embank_cli_support embank_client embank_rpc absl::synchronization CLI11::CLI11
          nlohmann_json::nlohmann_json)
set_target_properties(embank_cli PROPERTIES OUTPUT_NAME embank EXPORT_NAME embank)
add_executable(embank::embank ALIAS embank_cli)
# Parsing flags is not worth the half minute that optimizing CLI11 takes.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
