# How targets get their sources, and how those are grouped for the compiler.

# A source file spends most of its time in headers, so each target is compiled as a single unit,
# which is several times faster. A source with compile options of its own stays out of the unit.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

# Adds the .cc files of each folder, without its subfolders.
function(embank_add_folders target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cc")
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# embank_library(name [SOURCE...] [FOLDERS folder...])
# A static library whose sources include each other from the repository's root.
function(embank_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" FOLDERS)
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  embank_add_folders(${name} ${arg_FOLDERS})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
endfunction()

# Keeps the sources in EMBANK_EDITING out of the units of `directory` and of those below it, so that
# an edit recompiles only the one file.
function(embank_separate_edited_sources directory)
  if(NOT EMBANK_EDITING)
    return()
  endif()
  list(TRANSFORM EMBANK_EDITING PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE sources)
  set_source_files_properties(${sources} DIRECTORY "${directory}"
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  get_directory_property(subdirectories DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    embank_separate_edited_sources("${subdirectory}")
  endforeach()
endfunction()

# The sanitizers' builds may be unoptimized, which compiles much faster. These targets handle every
# row, so the whole suite, which AddressSanitizer runs, would lose more time than that saves.
function(embank_optimize_under_asan)
  foreach(target IN LISTS ARGN)
    if(EMBANK_SANITIZE MATCHES "address" AND TARGET ${target})
      target_compile_options(${target} PRIVATE -O1)
    endif()
  endforeach()
endfunction()
