#!/usr/bin/env bash
# Builds the end-to-end GPU tests, and packs them with their libraries for scripts/gpu-check.sh. The
# machine that runs them needs only an NVIDIA driver, and a glibc and libstdc++ as new as this one's.
#
# Usage: scripts/gpu-bundle.sh [FILE]   (by default scripts/gpu-bundle.tar.gz)
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

bundle=${1:-$root/scripts/gpu-bundle.tar.gz}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install_packages "${build_packages[@]}" "${test_packages[@]}"
configure "$root/build" -DEMBANK_BUILD_TESTS=ON
if ! grep -q 'gpu_tests' "$root/build/build.ninja" "$root/build/Makefile" 2>/dev/null; then
  say "This build has no GPU code; put nvcc on the PATH, and remove build/CMakeCache.txt"
  exit 1
fi
build "$root/build" gpu_tests
mkdir "$scratch"/{bin,lib}
cp "$root"/build/bin/{embank,gpu_tests,cuda_trainer} "$scratch/bin"
strip "$scratch"/bin/*
ldd "$scratch"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' |
  sort -u | xargs cp --dereference --target-directory "$scratch/lib"
tar -czf "$bundle" -C "$scratch" bin lib
bytes=$(stat --format %s "$bundle")
say "Wrote $bundle, of $((bytes / 1000000)) MB"
((bytes < 50000000))
