#!/usr/bin/env bash
# Packs all that scripts/gpu-check.sh needs on a GPU machine without a network. That machine must
# have Python 3.12 with PyTorch, nvcc, and a glibc and libstdc++ as new as this one's.
#
# Usage: scripts/gpu-bundle.sh [FILE]   (by default scripts/gpu-bundle.tar.gz)
# There: tar -xzf FILE && embank-gpu-kit/scripts/gpu-check.sh
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

bundle=$(realpath "${1:-$root/scripts/gpu-bundle.tar.gz}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kit=$scratch/embank-gpu-kit
cd "$root"

install_packages "${build_packages[@]}" "${test_packages[@]}"
configure build -DEMBANK_BUILD_TESTS=ON
if ! grep -qs 'gpu_tests' build/build.ninja build/Makefile; then
  say "This build has no GPU code; put nvcc on the PATH, and remove build/CMakeCache.txt"
  exit 1
fi
python=$(python_312)
build build gpu_tests

# The wheel is built from a copy that looks to ccache like this folder.
mkdir -p "$scratch/source" "$kit"/{bin,lib}
tar --exclude='./build*' --exclude='./.*' --exclude='*.tar.gz' -c . | tar -x -C "$scratch/source"
wheel=$(CCACHE_BASEDIR=$scratch CXX=${CXX:-c++} SKBUILD_BUILD_DIR=build PYTHON=$python \
  SKBUILD_CMAKE_DEFINE=$(grep -o '^EMBANK_WERROR.*' build/CMakeCache.txt | sed 's/:BOOL//') \
  "$scratch/source/scripts/wheel.sh" "$scratch/dist")
[[ $wheel == *-cp312-abi3-* ]]
pip=("$python" -m pip install --quiet --no-compile --root-user-action=ignore --constraint scripts/requirements.txt)
"${pip[@]}" --target "$kit/site" --no-deps "$wheel" tqdm
"${pip[@]}" --target "$kit/site" --upgrade pytest
"${pip[@]}" --target "$kit/site-numpy" numpy # For a PyTorch that came without.
find "$kit/site-numpy" -name tests -type d -prune -exec rm -r {} +

# The C++ tests share the wheel's command and libraries, which have a hash in their names there.
strip -o "$kit/bin/gpu_tests" build/bin/gpu_tests
strip -o "$kit/bin/cuda_trainer" build/bin/cuda_trainer
ln -s ../site/embank/bin/embank "$kit/bin"
ldd build/bin/{gpu_tests,cuda_trainer} |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $1, $3 }' | sort -u |
  while read -r name path; do
    real=$(basename "$(realpath "$path")")
    twin=$(echo "$kit/site/embank.libs/${real%%.*}"-????????.*)
    if [[ -f $twin ]]; then ln -sr "$twin" "$kit/lib/$name"; else cp -L "$path" "$kit/lib/$name"; fi
  done

tar --exclude=__pycache__ -c scripts/gpu-check.sh common/{base,cuda,include,rows} server/kernels \
  tests/gpu/self_test.cc tests/devices bench/{gpu,dlrm_job.py,network.py} | tar -x -C "$kit"
tar -czf "$bundle" --owner=0 --group=0 -C "$scratch" embank-gpu-kit
bytes=$(stat --format %s "$bundle")
say "Wrote $bundle, of $((bytes / 1000000)) MB"
((bytes < 50000000))
