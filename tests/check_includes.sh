#!/usr/bin/env bash
# Fails if a folder includes something that the architecture keeps from it.
set -euo pipefail
cd "$(dirname "$0")/.."
status=0

# forbid PATTERN PATH...
forbid() {
  local pattern=$1
  shift
  local found=0
  grep -rnE --exclude-dir=wire "^#include [<\"]($pattern)" "$@" || found=$?
  if [[ $found != 1 ]]; then
    echo "error: $* must exist, and must not include $pattern"
    status=1
  fi
}

rpc='grpc|google/protobuf|embank/v1/|common/wire/'
forbid 'server/|cli/' client
forbid "server/|cli/|client/|embank/(client|table)\\.h|$rpc" io
forbid 'io/' server/kernels server/storage server/cluster server/monitoring server/rpc common
forbid "server/|cli/|grpc|google/protobuf" python/native
forbid 'client/|cli/|embank/(client|table|pending|pipeline|cluster_status|device_rows)\.h' server common common/wire/*
forbid "server/|$rpc" common
forbid "$rpc|server/rpc/" server/kernels server/storage server/cluster server/monitoring server/serving
forbid 'server/cluster/' server/kernels server/storage
forbid 'server/storage/' server/kernels
forbid 'absl/|hwy/' server/kernels/cuda server/kernels/device.h common/cuda # For nvcc alone.
forbid "$rpc|cuda|hwy/|client/|common/" client/include common/include
forbid 'client/|common/|server/' examples
exit "$status"
