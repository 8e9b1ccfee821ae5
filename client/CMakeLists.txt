embank_library(embank_client
  arguments.cc attempts.cc batch_plan.cc call_queue.cc catalog_calls.cc client.cc cluster.cc
  cluster_status.cc connection.cc control_call.cc export.cc fork_guard.cc group.cc group_state.cc
  import.cc lookup.cc maybe_applied.cc pending.cc pipeline.cc records.cc removal.cc reshard.cc
  restore.cc restore_plan.cc router.cc save.cc scan_call.cc scanner.cc shard_request.cc table.cc
  table_lookup.cc table_write.cc write.cc write_batch.cc)
target_include_directories(embank_client
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(embank_client PUBLIC embank_common PRIVATE embank_io embank_wire)
set_target_properties(embank_client PROPERTIES EXPORT_NAME client)
add_library(embank::client ALIAS embank_client)

if(EMBANK_WITH_CUDA)
  embank_library(embank_cuda cuda/device_rows.cc)
  embank_cuda_sources(embank_cuda cuda/kernels.cu)
  target_link_libraries(embank_cuda PUBLIC embank_client)
  set_target_properties(embank_cuda PROPERTIES EXPORT_NAME cuda)
  add_library(embank::cuda ALIAS embank_cuda)
endif()
