#!/usr/bin/env bash
# Installs the Python package in each of the three ways, and uses it outside the checkout.
# Usage: check_python.sh PYTHON, where PYTHON has the packages of scripts/requirements.txt.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
frameworks=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A repository of the files that git would take, whether or not they are committed.
source="$scratch/my clone"
git init --quiet "$source"
git -C "$root" --git-dir "$source/.git" --work-tree "$root" add --all
git -C "$source" -c user.name=test -c user.email=test@localhost commit --quiet --message test
git -C "$source" checkout --quiet .

# These make each build look to ccache like the one in build/.
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch CXX=${CXX:-c++}
export SKBUILD_BUILD_DIR=build SKBUILD_CMAKE_DEFINE=EMBANK_WERROR=ON

cd "$scratch"
"$frameworks" -m venv "user env"
python="$scratch/user env/bin/python"

# try WHAT ARGUMENT...
try() {
  echo "== pip install $1"
  "$python" -m pip install --quiet "$1"
  "$python" "$root/tests/package/trainer.py" "${@:2}"
  "user env/bin/embank" local --shards 2 -- "user env/bin/embank" status --wait | grep -c ready
  "$python" -m pip uninstall --quiet --yes embank
}

try "git+file://${source// /%20}"
# pip puts nanobind at a new path each time, which ccache would take for other code.
SKBUILD_CMAKE_DEFINE+=";nanobind_DIR=$("$frameworks" -m nanobind --cmake_dir)"
try "$source"
wheel=$(PYTHON=$frameworks "$source/scripts/wheel.sh" "$scratch/dist")
try "$wheel" --self-contained

echo "== The wheel beside other libraries that carry gRPC, protobuf and Abseil"
"$python" -m pip install --quiet --no-deps --target "$scratch/unpacked" "$wheel"
PYTHONPATH=$scratch/unpacked "$frameworks" -m pytest --quiet "$root/tests/python/test_neighbours.py"
