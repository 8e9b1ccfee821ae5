# find_package(embank) gives the library embank::client, and the command embank::embank if that was
# installed.

include("${CMAKE_CURRENT_LIST_DIR}/ClientDependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/embankTargets.cmake")
