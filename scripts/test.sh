#!/usr/bin/env bash
# Installs what is missing, and runs every check or only the stages named.
#
#   tests    the C++ suite, on an optimized build
#   cuda     where nvcc is installed: the kernels' machine code, and the scripts for a GPU
#   python   the Python suite, with PyTorch, Keras, the examples and the docs' snippets
#   package  a user's C++ project, pip install, and the wheel
#   deploy   where micromamba is installed: deploy/, with Kubernetes, Helm and Prometheus; and S3
#   asan     the C++ suite under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     the shard and the client, without sockets, under ThreadSanitizer
#   lint     the includes, clang-format, clang-tidy, ruff, mypy and shellcheck
#
# A stage is a few jobs, and jobs run side by side. Each writes its output to build/logs/.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/jobs.sh
source "$root/scripts/jobs.sh"
cd "$root"
export CCACHE_BASEDIR=$root # Lets a build of a copy, in the package stage, use what this one compiled.
unset PYTHONDONTWRITEBYTECODE # Or every test process compiles PyTorch and TensorFlow again.

# Two runs of Ninja cannot share a folder, so the jobs that build in build/ need each other in a row.
#   name          queue   needs
job configure     build
job pip           install configure
job deploy_tools  install
job programs      build   configure
job test_programs build   programs
job asan_build    build
job tsan_build    build
job python        test    programs pip
job devices       test    programs pip
job deploy        test    programs pip deploy_tools
job tests         test    test_programs
job asan          test    asan_build
job tsan          test    tsan_build
job pip_install   build   programs pip
job cmake_install build   programs
job cuda          build   test_programs pip
job style         spare   pip
job tidy          spare   programs
job each_source   spare   programs

declare -A stage_jobs=(
  [tests]=tests
  [cuda]=cuda
  [python]="python devices"
  [package]="cmake_install pip_install"
  [deploy]=deploy
  [asan]=asan
  [tsan]=tsan
  [lint]="style tidy each_source"
)

# The Debian packages that a stage needs, besides those for building and for the C++ tests.
declare -A stage_packages=(
  [python]=iproute2
  [deploy]="bubblewrap iproute2"
  [asan]="clang-22 libclang-rt-22-dev llvm-22"
  [tsan]="clang-22 libclang-rt-22-dev llvm-22"
  [lint]="clang-22 clang-format-14 clang-tidy-22 shellcheck"
)

has_gpu_code() { grep -q gpu_tests build/build.ninja; }

run_tests() {
  ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error -LE package
}

# Of the Python packages, CMake needs only nanobind. The rest are installed during the build.
job_configure() {
  [[ -x $venv/bin/python ]] || python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --constraint scripts/requirements.txt nanobind
  configure_for_venv -DEMBANK_BUILD_TESTS=ON -DEMBANK_WERROR=ON -DEMBANK_EDITING=
}

job_pip() {
  install_venv_packages
  if has_gpu_code; then install_python_packages "$venv" "$root/tests/gpu/requirements.txt"; fi
}

job_programs() { build build embank_python standin_nvml embank_standin; }
job_test_programs() { build build; }
job_tests() { run_tests build; }

job_cuda() {
  if ! has_gpu_code; then
    say "Skipped: nvcc is not installed"
    return
  fi
  PATH=$(echo "$venv"/lib/python*/site-packages/nvidia/cu13/bin):$PATH \
    tests/gpu/check_sass.sh build/server/*.cu.o build/client/*.cu.o
  scripts/gpu-check.sh --build-only
  if command -v micromamba >/dev/null || python3.12 -V 2>/dev/null; then
    scripts/gpu-bundle.sh build/gpu-bundle.tar.gz
  else
    say "Skipped the bundle: it needs Python 3.12, or micromamba"
  fi
}

job_python() { "$venv/bin/python" -m pytest --quiet --durations=10; }

job_devices() { "$venv/bin/python" -m pytest --quiet tests/devices; }

job_cmake_install() {
  tests/package/check.sh installed "$root/build"
  tests/package/check.sh subdirectory "$root/build"
}

job_pip_install() { tests/package/check_python.sh "$venv/bin/python"; }

job_deploy_tools() { scripts/deploy-tools.sh; }
job_deploy() { "$venv/bin/python" -m pytest --quiet --durations=5 tests/deploy; }

# configure_sanitized DIRECTORY SANITIZERS [FLAG]: Clang instruments the code in half the time that
# GCC takes. It must be told to name symbols as GCC 12 did when it built Debian's libraries.
configure_sanitized() {
  CC=clang-22 CXX=clang++-22 configure "$1" "-DEMBANK_SANITIZE=$2" -DEMBANK_CUDA=OFF \
    -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS=-fclang-abi-compat=17 ${3:-}" \
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS"
}

job_asan_build() {
  configure_sanitized build/asan address,undefined -fsanitize-address-use-after-return=never
  build build/asan
}

job_asan() {
  LSAN_OPTIONS="suppressions='$root/tests/leaks.supp':print_suppressions=0" run_tests build/asan
}

job_tsan_build() {
  configure_sanitized build/tsan thread
  build build/tsan core_tests
}

job_tsan() { TSAN_OPTIONS="suppressions='$root/tests/races.supp'" build/tsan/bin/core_tests; }

# sources PATTERN: the project's files with such a name, separated by NUL.
sources() {
  find . \( -name 'build*' -o -name '.?*' \) -type d -prune -o -type f -name "$1" -print0
}

job_style() {
  local status=0
  python3 tests/check_includes.py || status=1
  "$venv/bin/python" -m pytest --quiet tests/check_includes_test.py tests/jobs_test.py || status=1
  { sources '*.cc' && sources '*.h' && sources '*.cu' && sources '*.cuh'; } |
    xargs -0 clang-format-14 --dry-run --Werror || status=1
  sources '*.sh' | xargs -0 shellcheck --external-sources .ci/run || status=1
  "$venv/bin/ruff" format --check || status=1
  "$venv/bin/ruff" check || status=1
  "$venv/bin/mypy" || status=1
  return "$status"
}

job_tidy() { python3 scripts/check_sources.py tidy; }
job_each_source() { python3 scripts/check_sources.py compile; }

stages=("$@")
((${#stages[@]} > 0)) || stages=(tests cuda python package deploy asan tsan lint)
packages=("${build_packages[@]}" "${test_packages[@]}" python3 python3-dev python3-venv)
for stage in "${stages[@]}"; do
  if [[ -z $stage || -z ${stage_jobs[$stage]:-} ]]; then
    echo "usage: $0 [tests] [cuda] [python] [package] [deploy] [asan] [tsan] [lint]" >&2
    exit 2
  fi
  if [[ $stage == deploy ]] && ! command -v micromamba >/dev/null; then
    say "Skipping deploy: micromamba is not installed"
    continue
  fi
  # shellcheck disable=SC2086 # It is a list.
  want_jobs ${stage_jobs[$stage]}
  # shellcheck disable=SC2206 # So is this.
  packages+=(${stage_packages[$stage]:-})
done

# All at once and before any job, because apt runs one at a time and may ask for a password.
install_packages "${packages[@]}"
run_jobs "$root/build/logs"
say "Passed in $SECONDS s: ${stages[*]}"
