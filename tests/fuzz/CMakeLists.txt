# Only scripts/fuzz.sh builds these, with Clang. Elsewhere they give clang-tidy its compile commands.
foreach(name manifest requests tcp vectors)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_include_directories(${name}_fuzzer PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_fuzzer PRIVATE embank_io)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(requests_fuzzer PRIVATE embank_rpc)
target_link_libraries(tcp_fuzzer PRIVATE embank_rpc embank_wire)
