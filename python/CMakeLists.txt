find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD_SABI_COMPONENT)
  set(stable_abi STABLE_ABI)
endif()
nanobind_add_module(embank_python ${stable_abi} NB_SUPPRESS_WARNINGS NOSTRIP NB_DOMAIN embank)
embank_add_folders(embank_python native native/serving)
target_include_directories(embank_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(embank_python PRIVATE EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_python PRIVATE embank_client)
# TensorFlow, grpcio and pyarrow bring other versions of gRPC, protobuf and Abseil. With nothing
# exported, no template of ours can stand in for theirs.
target_link_options(embank_python
  PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

set(package "${CMAKE_CURRENT_BINARY_DIR}/embank")
set_target_properties(embank_python PROPERTIES OUTPUT_NAME _native
                                               LIBRARY_OUTPUT_DIRECTORY "${package}")

# A link that is there already is left alone, because tests may be running on it.
function(link_into_package original name)
  if(NOT EXISTS "${package}/${name}")
    file(CREATE_LINK "${original}" "${package}/${name}" SYMBOLIC)
  endif()
endfunction()

if(SKBUILD)
  install(TARGETS embank_python DESTINATION embank)
  install(TARGETS embank_cli DESTINATION embank/bin)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/proto/embank" DESTINATION embank/proto)
else()
  # With this directory on Python's path, an edit to a source file needs no build.
  file(MAKE_DIRECTORY "${package}")
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/embank" embank/*)
  list(REMOVE_ITEM sources __pycache__)
  foreach(name IN LISTS sources)
    link_into_package("${CMAKE_CURRENT_SOURCE_DIR}/embank/${name}" ${name})
  endforeach()
  link_into_package("${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" bin)
  add_dependencies(embank_python embank_cli)
endif()
