find_package(spdlog CONFIG REQUIRED)

# The first two have no gRPC or protobuf in them, so ThreadSanitizer can check them.

embank_library(embank_storage
  kernels/cpu/kernels.cc kernels/rules.cc storage/dense_index.cc storage/host_memory.cc
  storage/stored_table.cc storage/table_builder.cc)
target_link_libraries(embank_storage PUBLIC embank_common PRIVATE hwy::hwy)

embank_library(embank_cluster cluster/coordinator.cc cluster/shard.cc)
target_link_libraries(embank_cluster PUBLIC embank_storage spdlog::spdlog)

embank_library(embank_rpc
  rpc/control_handlers.cc rpc/data_handlers.cc rpc/grpc_peers.cc rpc/listen_address.cc
  rpc/local_server.cc rpc/request_parts.cc rpc/server.cc)
target_link_libraries(embank_rpc PUBLIC embank_cluster PRIVATE embank_wire)
