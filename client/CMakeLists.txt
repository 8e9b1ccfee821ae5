embank_library(embank_client FOLDERS admin api batch connection copies files queries read routing write)
target_include_directories(embank_client
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(embank_client PUBLIC embank_common PRIVATE embank_io embank_wire)
set_target_properties(embank_client PROPERTIES EXPORT_NAME client)
add_library(embank::client ALIAS embank_client)

if(EMBANK_WITH_CUDA)
  embank_library(embank_cuda cuda/device_rows.cc)
  embank_cuda_sources(embank_cuda cuda/kernels.cu)
  target_link_libraries(embank_cuda PUBLIC embank_client)
  set_target_properties(embank_cuda PROPERTIES EXPORT_NAME cuda)
  add_library(embank::cuda ALIAS embank_cuda)
endif()
