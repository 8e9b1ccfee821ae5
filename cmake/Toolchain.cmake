# How embank's own code is compiled. None of it reaches a project that includes embank.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  find_program(EMBANK_CCACHE ccache)
  if(EMBANK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${EMBANK_CCACHE}")
  endif()
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold EMBANK_HAS_MOLD)
  if(EMBANK_HAS_MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Contraction into fused multiply-adds would make results depend on the instruction set. The `omp
# simd` loops need the other flags to vectorize. -fno-fast-math undoes a parent project's flags,
# which would also remove the checks for NaN.
add_compile_options(-fno-fast-math -ffp-contract=off -fopenmp-simd -fno-math-errno
                    -fno-trapping-math -fno-semantic-interposition -Wall -Wextra)
# In a unity build GCC takes each source for a header, and warns about its private types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# For the kernels, whose short loops otherwise run faster or slower by where the linker puts them.
set(EMBANK_ALIGNED_LOOPS -falign-functions=64 -falign-loops=32)
# A parent project that chose no build type still gets a fast client.
add_compile_options($<$<CONFIG:>:-O3>)
if(EMBANK_WERROR)
  add_compile_options(-Werror)
endif()
if(EMBANK_SANITIZE)
  add_compile_options(-fsanitize=${EMBANK_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EMBANK_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # The checks keep the `omp simd` loops from vectorizing, which Clang would report. They also make
    # functions as small as vector::size look too large to inline.
    add_compile_options(-Wno-pass-failed -Wno-deprecated-declarations
                        "SHELL:-mllvm -inline-threshold=500")
  endif()
endif()
