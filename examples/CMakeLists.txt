add_subdirectory(word_vectors)

if(EMBANK_WITH_CUDA)
  add_executable(cuda_trainer cuda_trainer/main.cc)
  embank_cuda_sources(cuda_trainer cuda_trainer/model.cu)
  target_link_libraries(cuda_trainer PRIVATE embank::cuda)
endif()
