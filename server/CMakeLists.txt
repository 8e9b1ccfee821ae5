find_package(spdlog CONFIG REQUIRED)

# The first two have no gRPC or protobuf in them, so ThreadSanitizer can check them.

embank_library(embank_storage FOLDERS kernels kernels/cpu storage)
target_link_libraries(embank_storage PUBLIC embank_common PRIVATE hwy::hwy)
# Highway includes the first two again for each instruction set. The chaos test replaces a function of
# the third when it links.
set_source_files_properties(kernels/cpu/kernels.cc kernels/cpu/screen.cc storage/marks.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(kernels/cpu/kernels.cc kernels/cpu/screen.cc
                            PROPERTIES COMPILE_OPTIONS "${EMBANK_ALIGNED_LOOPS}")

embank_library(embank_cluster FOLDERS cluster coordinator cuts groups moves queries roles writes)
target_link_libraries(embank_cluster PUBLIC embank_storage spdlog::spdlog)

# The protocol of two copies. The simulation replaces the one function of safeguards.cc when it links.
embank_library(embank_failover FOLDERS failover)
target_link_libraries(embank_failover PUBLIC embank_cluster)
set_source_files_properties(failover/safeguards.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

embank_library(embank_replication FOLDERS replication)
target_link_libraries(embank_replication PUBLIC embank_failover embank_wire)

embank_library(embank_store FOLDERS store)
target_link_libraries(embank_store PUBLIC embank_common PRIVATE embank_etcd_proto embank_wire absl::synchronization)

embank_library(embank_serving FOLDERS serving)
target_include_directories(embank_serving PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_link_libraries(embank_serving PUBLIC embank_cluster embank_io)

# By name, because prometheus-cpp's CMake package also wants the HTTP libraries of its other parts.
find_path(EMBANK_PROMETHEUS_INCLUDE_DIR prometheus/registry.h REQUIRED)
find_library(EMBANK_PROMETHEUS prometheus-cpp-core REQUIRED)
find_path(EMBANK_LIBEVENT_INCLUDE_DIR event2/http.h REQUIRED)
find_library(EMBANK_LIBEVENT event REQUIRED)
embank_library(embank_monitoring FOLDERS monitoring net)
target_include_directories(embank_monitoring SYSTEM
                           PRIVATE "${EMBANK_PROMETHEUS_INCLUDE_DIR}" "${EMBANK_LIBEVENT_INCLUDE_DIR}")
target_link_libraries(embank_monitoring
                      PUBLIC embank_cluster PRIVATE "${EMBANK_PROMETHEUS}" "${EMBANK_LIBEVENT}")

# The dispatcher and the handlers, which open no socket.
embank_library(embank_dispatch FOLDERS rpc rpc/handlers)
target_link_libraries(embank_dispatch PUBLIC embank_cluster embank_monitoring embank_replication
                                      PRIVATE embank_standard_proto embank_wire)

embank_library(embank_rpc FOLDERS process rpc/transports)
target_link_libraries(embank_rpc PUBLIC embank_dispatch embank_restart embank_serving
                                 PRIVATE embank_wire absl::synchronization)

embank_library(embank_restart FOLDERS restart)
target_include_directories(embank_restart PRIVATE "${EMBANK_XXHASH_INCLUDE_DIR}")
target_link_libraries(embank_restart PUBLIC embank_cluster PRIVATE embank_io embank_wire)

# OpenGpu, for whichever of the two this build is.
embank_library(embank_no_gpu kernels/cuda/absent.cc)
target_include_directories(embank_no_gpu PRIVATE "${PROJECT_SOURCE_DIR}/common/include")
if(EMBANK_WITH_CUDA)
  embank_library(embank_gpu kernels/cuda/device.cc)
  target_include_directories(embank_gpu PRIVATE "${PROJECT_SOURCE_DIR}/common/include")
  embank_cuda_sources(embank_gpu kernels/cuda/kernels.cu)
else()
  add_library(embank_gpu ALIAS embank_no_gpu)
endif()
