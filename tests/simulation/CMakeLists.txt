add_executable(simulation machine.cc simulation.cc)
target_include_directories(simulation PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(simulation PRIVATE embank_failover)

# A build with sanitizers is unoptimized, and many times slower.
if(EMBANK_SANITIZE)
  add_test(NAME Simulation.KeepsEveryWrite COMMAND simulation 1 50)
  return()
endif()
add_test(NAME Simulation.KeepsEveryWrite COMMAND simulation 1 5000)
foreach(safeguard majority wait-for-backup epoch-and-order read-lease outwait-leases
                  ready-joiner-counts join-before-dropping)
  add_test(NAME Simulation.FailsWithout.${safeguard} COMMAND simulation 1 20000 ${safeguard})
  set_tests_properties(Simulation.FailsWithout.${safeguard}
                       PROPERTIES PASS_REGULAR_EXPRESSION "FAILED with the seed")
endforeach()
