#!/usr/bin/env bash
# Builds with conda-forge's current gRPC, protobuf, Abseil and compiler in build/conda, and runs the
# C++ suite. Delete that folder to take newer versions. Further arguments go to CMake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

packages=(
  gxx cmake ninja pkg-config libgrpc libprotobuf libabseil libhwy cli11 nlohmann_json spdlog xxhash
  icu zlib openssl libevent prometheus-cpp gtest gmock rapidcheck
)
prefix=$root/build/conda/environment
[[ -d $prefix ]] || micromamba create --quiet --yes --prefix "$prefix" \
  --override-channels --channel conda-forge "${packages[@]}" >&2
micromamba list --prefix "$prefix" | grep -E '^ *(gxx|libgrpc|libprotobuf|libabseil) ' >&2

export PATH=$prefix/bin:$PATH
configure "$root/build/conda/build" "-DCMAKE_PREFIX_PATH=$prefix" -DEMBANK_CUDA=OFF "$@"
build "$root/build/conda/build"
ctest --test-dir "$root/build/conda/build" --parallel "$(nproc)" --output-on-failure -LE package
