#!/usr/bin/env bash
# Builds and runs a user's project outside the checkout.
# Usage: check.sh installed|subdirectory BUILD_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$here" "$scratch/my project"

if [[ $1 == installed ]]; then
  cmake --install "$build" --prefix "$scratch/staged"
  mv "$scratch/staged" "$scratch/moved prefix"
  options=("-DCMAKE_PREFIX_PATH=$scratch/moved prefix")
  embank="$scratch/moved prefix/bin/embank"
else
  options=("-DEMBANK_SOURCE=$here/../.." -DEMBANK_BUILD_CLI=OFF -DEMBANK_CUDA=OFF -DCMAKE_BUILD_TYPE=Debug
    -DCMAKE_CXX_FLAGS_DEBUG=-g0)
  embank="$build/bin/embank"
fi
cmake -S "$scratch/my project" -B "$scratch/build" -G Ninja "${options[@]}"
cmake --build "$scratch/build" --parallel "$(nproc)"
output=$("$embank" local --shards 2 -- "$scratch/build/trainer")
echo "$output"
[[ $output == "moved by -0.05" ]]
