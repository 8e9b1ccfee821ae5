# Only the messages are generated. Calls go through gRPC's generic interface, which hands over the
# bytes untouched.
function(embank_proto_library name)
  embank_library(${name})
  foreach(file IN LISTS ARGN)
    set(generated "${CMAKE_CURRENT_BINARY_DIR}/${file}.pb")
    add_custom_command(
      OUTPUT "${generated}.cc" "${generated}.h"
      COMMAND protobuf::protoc -I "${CMAKE_CURRENT_SOURCE_DIR}"
              --cpp_out "${CMAKE_CURRENT_BINARY_DIR}" ${file}.proto
      DEPENDS ${file}.proto
      VERBATIM)
    target_sources(${name} PRIVATE "${generated}.cc")
  endforeach()
  target_include_directories(${name} SYSTEM PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>")
  target_compile_options(${name} PRIVATE -w)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
endfunction()

embank_proto_library(embank_proto embank/v1/shard)

# Only the shard links these, so a trainer can have its own copies.
embank_proto_library(embank_standard_proto grpc/health/v1/health grpc/reflection/v1/reflection)
set_target_properties(embank_standard_proto PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_options(embank_standard_proto PRIVATE -O0)

embank_proto_library(embank_etcd_proto etcd/kv)
set_target_properties(embank_etcd_proto PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_options(embank_etcd_proto PRIVATE -O0)
