#!/usr/bin/env bash
# Installs the Debian packages that building embank needs, for `pip install .` or for CMake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${build_packages[@]}" python3-dev python3-venv
