# A user's project. check.sh copies it out of the checkout and builds it both ways.
cmake_minimum_required(VERSION 3.22)
project(trainer CXX)

if(EMBANK_SOURCE)
  add_subdirectory("${EMBANK_SOURCE}" embank)
else()
  find_package(embank 0.1 REQUIRED)
endif()

add_executable(trainer trainer.cc)
target_link_libraries(trainer PRIVATE embank::client)
if(TARGET embank::cuda)
  target_link_libraries(trainer PRIVATE embank::cuda)
  target_compile_definitions(trainer PRIVATE HAS_CUDA)
endif()
