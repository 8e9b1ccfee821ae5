add_executable(simulation machine.cc simulation.cc)
target_include_directories(simulation PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(simulation PRIVATE embank_failover)
