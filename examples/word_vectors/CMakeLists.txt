find_package(CLI11 CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)

add_executable(word_vectors corpus.cc main.cc text.cc trainer.cc vectors.cc whitener.cc)
target_link_libraries(word_vectors
  PRIVATE embank::client absl::flat_hash_map absl::str_format CLI11::CLI11 ICU::uc ZLIB::ZLIB)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimize.
