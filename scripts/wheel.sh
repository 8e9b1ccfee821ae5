#!/usr/bin/env bash
# Builds a wheel that carries gRPC and every other library it needs, and prints its path. One
# that Python 3.12 or later has built serves every version from 3.12 on.
#
# Usage: [PYTHON=python3.12] scripts/wheel.sh [DIRECTORY]   (by default dist/)
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

output=$(realpath --canonicalize-missing "${1:-$root/dist}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install_packages "${build_packages[@]}" python3 python3-dev python3-venv
"${PYTHON:-python3}" -m venv "$scratch/tools"
export PATH=$scratch/tools/bin:$PATH
python -m pip install --quiet 'auditwheel>=6' 'patchelf>=0.17' >&2
say "Building the wheel"
python -m pip wheel --quiet --no-deps --wheel-dir "$scratch/plain" "$root" >&2
say "Adding its libraries"
auditwheel repair --wheel-dir "$scratch/whole" "$scratch"/plain/*.whl 2>"$scratch/log" ||
  { cat "$scratch/log" >&2 && exit 1; }
wheel=$(echo "$scratch"/whole/*.whl)
mkdir -p "$output"
mv "$wheel" "$output"
echo "$output/${wheel##*/}"
