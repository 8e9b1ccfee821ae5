find_package(nlohmann_json CONFIG REQUIRED)

embank_library(embank_io
  checkpoint_directory.cc checkpoint_reader.cc checkpoint_writer.cc input.cc manifest.cc
  matrix_reader.cc matrix_writer.cc npy.cc number_types.cc output.cc row_block.cc safetensors.cc
  system.cc text_lines.cc word_vectors.cc)
target_include_directories(embank_io PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_link_libraries(embank_io
  PUBLIC embank_common PRIVATE ZLIB::ZLIB "$<BUILD_INTERFACE:nlohmann_json::nlohmann_json>")
# JSON headers are small, and slow to optimize.
set_source_files_properties(manifest.cc safetensors.cc PROPERTIES COMPILE_OPTIONS -O1)
