find_path(EMBANK_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # Used as a header only.

embank_library(embank_common
  address.cc batch_checks.cc buffer.cc dedup.cc devices.cc interrupt.cc layout.cc merged_rows.cc
  pages.cc parallel.cc plan.cc row_ops.cc simd.cc spec.cc text.cc work_queue.cc)
target_include_directories(embank_common
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
         "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>"
  PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_compile_features(embank_common PUBLIC cxx_std_20)
target_link_libraries(embank_common
  PUBLIC absl::cord absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::span absl::status
         absl::statusor absl::str_format absl::strings absl::time Threads::Threads
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})

embank_library(embank_wire
  wire/call.cc wire/convert.cc wire/endpoint.cc wire/grpc_calls.cc wire/local_calls.cc
  wire/local_channel.cc wire/local_handshake.cc wire/local_protocol.cc wire/message.cc
  wire/security.cc wire/shared_outputs.cc wire/shipments.cc wire/tls_diagnosis.cc wire/values.cc)
target_link_libraries(embank_wire PUBLIC embank_common embank_proto gRPC::grpc++ PRIVATE OpenSSL::SSL)

# Highway includes these again for each instruction set.
set_source_files_properties(row_ops.cc simd.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
