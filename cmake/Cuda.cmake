# Finds nvcc, and sets EMBANK_WITH_CUDA. CUDA is not enabled as a CMake language, because a project
# that includes embank would then have to enable it too.

set(EMBANK_CUDA AUTO CACHE STRING "Build the GPU code: ON, OFF, or AUTO for where nvcc is found")
set(EMBANK_CUDA_ARCHITECTURES "75;80;90" CACHE STRING
    "Compute capabilities to build for. Newer GPUs compile the last one's PTX when they load it.")

set(EMBANK_WITH_CUDA OFF)
if(EMBANK_CUDA STREQUAL "AUTO")
  find_package(CUDAToolkit 12 QUIET)
elseif(EMBANK_CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
endif()
if(EMBANK_CUDA AND CUDAToolkit_FOUND AND EXISTS "${CUDAToolkit_NVCC_EXECUTABLE}")
  set(EMBANK_WITH_CUDA ON)
endif()
message(STATUS "embank: GPU code: ${EMBANK_WITH_CUDA}")

# Compiles .cu files into `target`. The runtime is linked statically, which lets a program start on
# a machine that has no driver.
function(embank_cuda_sources target)
  # --fmad=false gives the CPU's bits.
  set(flags -std=c++20 -O3 --fmad=false "-Xcompiler=-fPIC,-ffp-contract=off")
  foreach(architecture IN LISTS EMBANK_CUDA_ARCHITECTURES)
    list(APPEND flags -gencode "arch=compute_${architecture},code=sm_${architecture}")
  endforeach()
  list(GET EMBANK_CUDA_ARCHITECTURES -1 newest)
  list(APPEND flags -gencode "arch=compute_${newest},code=compute_${newest}")
  if(EMBANK_WERROR)
    list(APPEND flags -Werror all-warnings)
  endif()
  foreach(source IN LISTS ARGN)
    get_filename_component(name "${source}" NAME)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${target}.${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${CUDAToolkit_NVCC_EXECUTABLE}" ${flags}
              -ccbin "${CMAKE_CXX_COMPILER}" -I "${PROJECT_SOURCE_DIR}"
              -I "${PROJECT_SOURCE_DIR}/common/include" -MD -MF "${object}.d"
              -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      COMMENT "Building CUDA object ${source}"
      VERBATIM)
    target_sources(${target} PRIVATE "${object}")
  endforeach()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE CUDA::cudart_static)
endfunction()
