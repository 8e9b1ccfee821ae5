# Only the messages are generated. Calls go through gRPC's generic interface, which hands over the
# bytes untouched.
set(generated "${CMAKE_CURRENT_BINARY_DIR}/embank/v1/shard.pb")
add_custom_command(
  OUTPUT "${generated}.cc" "${generated}.h"
  COMMAND protobuf::protoc -I "${CMAKE_CURRENT_SOURCE_DIR}" --cpp_out "${CMAKE_CURRENT_BINARY_DIR}"
          embank/v1/shard.proto
  DEPENDS embank/v1/shard.proto
  VERBATIM)

embank_library(embank_proto "${generated}.cc")
target_include_directories(embank_proto SYSTEM
                           PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>")
target_compile_options(embank_proto PRIVATE -w)
target_link_libraries(embank_proto PUBLIC protobuf::libprotobuf)
