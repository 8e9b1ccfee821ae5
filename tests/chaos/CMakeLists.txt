add_executable(chaos chaos.cc flags.cc ledger.cc node.cc outages.cc saved_copies.cc snapshot_saves.cc)
target_include_directories(chaos PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(chaos PRIVATE embank_restart embank_store embank_test_model embank_wire)
set_source_files_properties(ledger.cc PROPERTIES COMPILE_OPTIONS -O1)  # It loops over every row.

# The shard's own code, linked so that it never finds a writer's marks.
add_executable(embank_without_marks without_marks.cc "${PROJECT_SOURCE_DIR}/cli/main.cc")
target_include_directories(embank_without_marks PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(embank_without_marks PRIVATE embank_commands embank_no_gpu embank_storage)
target_link_options(embank_without_marks PRIVATE "LINKER:--wrap=_ZN6embank5Marks5BeginENS_7WriteIdE")
add_dependencies(chaos embank_cli embank_without_marks)

add_test(NAME Chaos.EveryRowIsTheSumOfItsAcknowledgedUpdates COMMAND chaos --seconds 4 --seed 1)
set(lease 500ms)
if(EMBANK_SANITIZE)
  set(lease 2s)
endif()
add_test(NAME Chaos.TwoCopiesSurviveKillsAndAgree
         COMMAND chaos --seconds 6 --seed 1 --replicas 2 --zones 3 --lease ${lease})
add_test(NAME Chaos.FailsWithoutTheMarks
         COMMAND chaos --seconds 60 --seed 1 --shard $<TARGET_FILE:embank_without_marks>)
set_tests_properties(Chaos.FailsWithoutTheMarks PROPERTIES PASS_REGULAR_EXPRESSION "FAILED.*wrong rows")
set_tests_properties(Chaos.EveryRowIsTheSumOfItsAcknowledgedUpdates Chaos.FailsWithoutTheMarks
                     Chaos.TwoCopiesSurviveKillsAndAgree PROPERTIES LABELS chaos TIMEOUT 600)
