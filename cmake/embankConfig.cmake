# find_package(embank) gives the library embank::client, and the command embank::embank if that was
# installed. If it was built with CUDA, and the toolkit is found here, it also gives embank::cuda.

include("${CMAKE_CURRENT_LIST_DIR}/ClientDependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/embankTargets.cmake")
if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/embankCudaTargets.cmake")
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    include("${CMAKE_CURRENT_LIST_DIR}/embankCudaTargets.cmake")
  endif()
endif()
