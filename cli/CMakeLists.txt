find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

embank_library(embank_cli_support launcher/process.cc flags/units.cc)
target_link_libraries(embank_cli_support PUBLIC embank_common)

# All of the command but OpenGpu, which the tests also link to a stand-in.
embank_library(embank_commands command_line.cc flags/shard_flags.cc flags/shard_security.cc
  launcher/local_shards.cc FOLDERS commands serving)
target_compile_definitions(embank_commands PRIVATE EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_commands
  PRIVATE embank_cli_support embank_client embank_io embank_restart embank_rpc embank_store
          absl::synchronization CLI11::CLI11
          nlohmann_json::nlohmann_json)

add_executable(embank_cli main.cc)
target_include_directories(embank_cli PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(embank_cli PRIVATE embank_commands embank_gpu)
set_target_properties(embank_cli PROPERTIES OUTPUT_NAME embank EXPORT_NAME embank)
add_executable(embank::embank ALIAS embank_cli)
# CLI11 is slow to optimize, and parsing flags takes no time.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O0)
