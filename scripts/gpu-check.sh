#!/usr/bin/env bash
# Tests and times embank's kernels on this machine's first GPU. It needs only nvcc.
#
# If scripts/gpu-bundle.sh has left gpu-bundle.tar.gz beside this script, it also runs the end-to-end
# tests against real GPU shards. With --build-only it stops after building, and needs no GPU.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/.."
export PATH=$PATH:/usr/local/cuda/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=()

# step NAME COMMAND...: goes on after a failure, so that one run shows all.
step() {
  printf '\n== %s\n' "$1"
  "${@:2}" || failed+=("$1")
}

if ! command -v nvcc >/dev/null; then
  echo "nvcc is not on the PATH; install the CUDA Toolkit, version 12 or later" >&2
  exit 1
fi
architecture=native
[[ ${1:-} != --build-only ]] || architecture=sm_80
flags=(-std=c++20 -O3 --fmad=false -Xcompiler=-ffp-contract=off -lineinfo "-arch=$architecture" -I . -I common/include)
echo "== Building with $(nvcc --version | grep -o 'release [0-9.]*')"
nvcc "${flags[@]}" -c server/kernels/cuda/kernels.cu -o "$scratch/kernels.o"
nvcc "${flags[@]}" tests/gpu/self_test.cc server/kernels/cuda/device.cc "$scratch/kernels.o" -o "$scratch/self_test"
nvcc "${flags[@]}" bench/gpu/kernels.cc "$scratch/kernels.o" -o "$scratch/bench"
[[ ${1:-} != --build-only ]] || exit 0

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader || true
if ! "$scratch/self_test"; then
  echo "FAILED: the self-test" >&2
  exit 1
fi
if command -v compute-sanitizer >/dev/null; then
  step "compute-sanitizer" compute-sanitizer --error-exitcode 1 --leak-check full "$scratch/self_test"
else
  echo "Skipped compute-sanitizer, which is not installed"
fi
step "Benchmark" "$scratch/bench"
if python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
  step "PyTorch" python3 bench/gpu/pytorch.py
else
  echo "Skipped PyTorch, which is not installed with CUDA"
fi
if [[ -f $here/gpu-bundle.tar.gz ]]; then
  tar -xzf "$here/gpu-bundle.tar.gz" -C "$scratch"
  # A test that finds no GPU fails here, where it would otherwise be skipped.
  export EMBANK_TEST_NEEDS_GPU=1 LD_LIBRARY_PATH=$scratch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  step "End to end" "$scratch/bin/gpu_tests" --gtest_brief=1
else
  echo "Skipped the end-to-end tests; scripts/gpu-bundle.sh makes what they need"
fi

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
echo "Passed"
