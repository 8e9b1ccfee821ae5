#!/usr/bin/env bash
# Rehearses the GPU kit without a GPU: builds the bundle, unpacks it elsewhere, and runs it in a
# clean Python 3.12 with PyTorch 2.11. As root, it does so without a network.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
clean=$root/build/venv-kit

"$root/scripts/gpu-bundle.sh" "$scratch/kit.tar.gz"
build "$root/build" standin_tests gpu_self_test_standin
[[ -x $clean/bin/python ]] || "$(python_312)" -m venv "$clean"
"$clean/bin/python" -m pip install --quiet 'torch==2.11.*'
tar -xzf "$scratch/kit.tar.gz" -C "$scratch"

offline=()
if ((EUID == 0)); then
  install_packages iproute2
  # shellcheck disable=SC2016 # The inner shell expands it.
  offline=(unshare --net sh -c 'ip link set lo up && exec "$@"' -)
fi
"${offline[@]}" env -i "PATH=$clean/bin:$PATH" "HOME=$scratch" "OUT=${OUT:-$root/build}" \
  "$scratch/embank-gpu-kit/scripts/gpu-check.sh" --rehearse "$root/build/bin"
