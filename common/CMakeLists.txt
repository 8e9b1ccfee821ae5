find_path(EMBANK_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # Used as a header only.

embank_library(embank_common FOLDERS base model rows sizing threads)
target_include_directories(embank_common
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
         "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>"
  PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_compile_features(embank_common PUBLIC cxx_std_20)
target_link_libraries(embank_common
  PUBLIC absl::cord absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::span absl::status
         absl::statusor absl::str_format absl::strings absl::time Threads::Threads
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})

embank_library(embank_wire FOLDERS net transport wire)
target_link_libraries(embank_wire PUBLIC embank_common embank_proto gRPC::grpc++ PRIVATE OpenSSL::SSL)

# Highway includes these again for each instruction set.
set_source_files_properties(rows/codec.cc rows/row_ops.cc rows/simd.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "${EMBANK_ALIGNED_LOOPS}")
