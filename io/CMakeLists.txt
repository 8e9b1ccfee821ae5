find_package(nlohmann_json CONFIG REQUIRED)

embank_library(embank_io FOLDERS base checkpoint vectors)
target_include_directories(embank_io PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_link_libraries(embank_io
  PUBLIC embank_common PRIVATE ZLIB::ZLIB "$<BUILD_INTERFACE:nlohmann_json::nlohmann_json>")
