#!/usr/bin/env bash
# Builds a release from git and tries it against today's code. docs/releases.md says what it checks.
#
#   release-check.sh [VERSION]        checks against that release, by default the latest
#   release-check.sh --record COMMIT  adds the record of a new release to tests/release/records/
#
# Two variables save a build:
#   EMBANK_OLD_TREE  a checkout of the release, with the target embank_python built in its build/
#   EMBANK_BUILD     a build of today's code, with the targets embank_python and cluster_tests
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

usage() {
  echo "usage: $0 [VERSION] | --record COMMIT" >&2
  exit 2
}

# python_of BUILD_DIRECTORY: the interpreter that its package was built for.
python_of() { sed -n 's/^Python_EXECUTABLE:[A-Z]*=//p' "$1/CMakeCache.txt"; }

# build_release COMMIT PYTHON: sets EMBANK_OLD_TREE, or checks the one that was given.
build_release() {
  if [[ -n ${EMBANK_OLD_TREE:-} ]]; then
    EMBANK_OLD_TREE=$(realpath "$EMBANK_OLD_TREE")
    git -C "$EMBANK_OLD_TREE" diff --quiet "$1" -- && return
    say "$EMBANK_OLD_TREE is not a clean checkout of $1"
    exit 1
  fi
  EMBANK_OLD_TREE=$root/build/releases/$1
  say "Building the release in $EMBANK_OLD_TREE"
  install_packages "${build_packages[@]}"
  mkdir -p "$EMBANK_OLD_TREE"
  # The files get the commit's time, so a second run compiles nothing.
  git -C "$root" archive "$1" | tar -x -C "$EMBANK_OLD_TREE"
  cmake -S "$EMBANK_OLD_TREE" -B "$EMBANK_OLD_TREE/build" -G Ninja --log-level=WARNING \
    -DEMBANK_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$2" -DEMBANK_BUILD_TESTS=OFF \
    -DEMBANK_CUDA=OFF >/dev/null
  build "$EMBANK_OLD_TREE/build" embank_python
}

record() {
  local commit python
  commit=$(git -C "$root" rev-parse --verify "$1^{commit}")
  [[ -n ${EMBANK_OLD_TREE:-} ]] || install_python_packages "$venv" "$root/scripts/requirements.txt"
  build_release "$commit" "$venv/bin/python"
  python=$(python_of "$EMBANK_OLD_TREE/build")
  cd "$root"
  PYTHONPATH=$EMBANK_OLD_TREE/build/python "$python" -m tests.release.record \
    "$commit" "$EMBANK_OLD_TREE"
}

check() {
  local records=$root/tests/release/records python
  local version=${1:-$(find "$records" -mindepth 1 -maxdepth 1 -printf '%f\n' | sort -V | tail -1)}
  EMBANK_OLD_RECORD=$records/$version
  [[ -f $EMBANK_OLD_RECORD/commit ]] || usage
  if [[ -z ${EMBANK_BUILD:-} ]]; then
    EMBANK_BUILD=$root/build
    say "Building today's code"
    install_packages "${build_packages[@]}" "${test_packages[@]}"
    configure_with_python -DEMBANK_BUILD_TESTS=ON
    build "$EMBANK_BUILD" embank_python cluster_tests
  fi
  EMBANK_BUILD=$(realpath "$EMBANK_BUILD")
  python=$(python_of "$EMBANK_BUILD")
  build_release "$(<"$EMBANK_OLD_RECORD/commit")" "$python"
  export EMBANK_BUILD EMBANK_OLD_RECORD EMBANK_OLD_TREE
  cd "$root"

  say "Mixing the clients and shards of $version with today's"
  PYTHONPATH=$EMBANK_BUILD/python "$python" -m pytest --verbose tests/release/mixed/check_versions.py

  say "Asking the shards of $version for what they lack"
  local tests=("$EMBANK_BUILD/bin/cluster_tests" --gtest_filter='Upgrade.*')
  # GoogleTest succeeds when a filter matches nothing.
  if [[ $("${tests[@]}" --gtest_list_tests) != *Upgrade.* ]]; then
    say "${tests[0]} has no Upgrade tests"
    exit 1
  fi
  EMBANK_OLD_SHARD=$EMBANK_OLD_TREE/build/bin/embank "${tests[@]}"
  say "Passed in $SECONDS s: today's code works with $version"
}

if [[ $# == 2 && $1 == --record ]]; then
  record "$2"
elif (($# <= 1)); then
  check "$@"
else
  usage
fi
