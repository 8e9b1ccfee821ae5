include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/embank")

install(TARGETS embank_client embank_io embank_wire embank_proto embank_common EXPORT embank)
if(TARGET embank_cli)
  install(TARGETS embank_cli EXPORT embank)
endif()
if(TARGET embank_cuda)
  install(TARGETS embank_cuda EXPORT embank_cuda)
  install(EXPORT embank_cuda NAMESPACE embank:: FILE embankCudaTargets.cmake
          DESTINATION "${package_dir}")
endif()
install(EXPORT embank NAMESPACE embank:: FILE embankTargets.cmake DESTINATION "${package_dir}")
install(DIRECTORY client/include/ common/include/ TYPE INCLUDE)
install(DIRECTORY proto/embank DESTINATION "${CMAKE_INSTALL_DATADIR}/embank/proto")
install(FILES LICENSE TYPE DOC)

write_basic_package_version_file(embankConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/embankConfig.cmake cmake/ClientDependencies.cmake
              "${PROJECT_BINARY_DIR}/embankConfigVersion.cmake"
        DESTINATION "${package_dir}")
