#!/usr/bin/env bash
# Installs what is missing, and runs every check or only the stages named.
#
#   tests    the C++ suite, on an optimized build
#   cuda     where nvcc is installed: the kernels' machine code, and the scripts for a GPU
#   python   the Python suite, with PyTorch, Keras, the examples and the docs' snippets
#   package  pip install, and the wheel
#   deploy   where micromamba is installed: deploy/, with Kubernetes, Helm and Prometheus
#   asan     the C++ suite under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     storage and the coordinator under ThreadSanitizer
#   lint     clang-format, clang-tidy, ruff, mypy and shellcheck
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
export CCACHE_BASEDIR=$root # Lets a build of a copy, in the package stage, use what this one compiled.
unset PYTHONDONTWRITEBYTECODE # Or every test process compiles PyTorch and TensorFlow again.

run_tests() {
  local directory=$1
  shift
  ctest --test-dir "$directory" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
}

configure_release() { configure_with_python -DEMBANK_BUILD_TESTS=ON -DEMBANK_WERROR=ON; }

# Each library is compiled as one file, which takes about half the time.
configure_sanitized() {
  configure "$1" "-DEMBANK_SANITIZE=$2" -DEMBANK_CUDA=OFF -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
    "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS"
}

stage_tests() {
  configure_release
  build build
  run_tests build
}

stage_cuda() {
  configure_release
  if ! grep -q gpu_tests build/build.ninja; then
    say "Skipped: nvcc is not installed"
    return
  fi
  build build gpu_tests
  install_python_packages "$venv" "$root/tests/gpu/requirements.txt"
  PATH=$(echo "$venv"/lib/python*/site-packages/nvidia/cu13/bin):$PATH \
    tests/gpu/check_sass.sh build/server/*.cu.o build/client/*.cu.o
  scripts/gpu-check.sh --build-only
  scripts/gpu-bundle.sh build/gpu-bundle.tar.gz
}

stage_python() {
  install_packages iproute2
  configure_release
  build build embank_python standin_nvml
  "$venv/bin/python" -m pytest --quiet
}

stage_package() {
  configure_release
  tests/package/check_python.sh "$venv/bin/python"
}

stage_deploy() {
  if ! command -v micromamba >/dev/null; then
    say "Skipped: micromamba is not installed"
    return
  fi
  scripts/deploy-tools.sh
  configure_release
  build build embank_python
  "$venv/bin/python" -m pytest --quiet tests/deploy
}

stage_asan() {
  configure_sanitized build/asan address,undefined
  build build/asan
  LSAN_OPTIONS="suppressions='$root/tests/leaks.supp':print_suppressions=0" run_tests build/asan
}

stage_tsan() {
  configure_sanitized build/tsan thread
  build build/tsan core_tests
  # GCC 12's ThreadSanitizer cannot start under the address randomization of recent kernels.
  local fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
  TSAN_OPTIONS="suppressions='$root/tests/races.supp'" "${fixed_addresses[@]}" build/tsan/bin/core_tests
}

# sources PATTERN: the project's files with such a name, separated by NUL.
sources() {
  find . \( -name 'build*' -o -name '.?*' \) -type d -prune -o -type f -name "$1" -print0
}

stage_lint() {
  # From version 22, clang-tidy skips system headers, which makes it four times faster here.
  install_packages clang-format-14 clang-tidy-22 shellcheck
  configure_release
  { sources '*.cc' && sources '*.h' && sources '*.cu' && sources '*.cuh'; } | xargs -0 clang-format-14 --dry-run --Werror
  sources '*.sh' | xargs -0 shellcheck --external-sources .ci/run
  "$venv/bin/ruff" format --check
  "$venv/bin/ruff" check
  "$venv/bin/mypy"
  build build embank_proto embank_standard_proto
  { sources '*.cc' && sources '*.cu'; } | xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet 2>&1 |
    sed --unbuffered '/^[0-9]* warnings\? generated\.$/d'
}

stages=("$@")
((${#stages[@]} > 0)) || stages=(tests cuda python package deploy asan tsan lint)
for stage in "${stages[@]}"; do
  if ! declare -F "stage_$stage" >/dev/null; then
    echo "usage: $0 [tests] [cuda] [python] [package] [deploy] [asan] [tsan] [lint]" >&2
    exit 2
  fi
done

install_packages "${build_packages[@]}" "${test_packages[@]}"
for stage in "${stages[@]}"; do
  say "Stage $stage, at $SECONDS s"
  "stage_$stage"
done
say "Passed in $SECONDS s: ${stages[*]}"
