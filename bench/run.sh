#!/usr/bin/env bash
# Installs a peer, builds embank, and measures the two in turn. Further arguments go to the
# comparison; try --help.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

peer=${1:-}
case $peer in
  tensorflow) ;;
  gensim) install_packages dict-gcide dict-wn ;;
  *)
    echo "usage: $0 tensorflow|gensim [ARGUMENT...]" >&2
    exit 2
    ;;
esac
build_programs
configure_with_python -DEMBANK_BUILD_EXAMPLES=ON
exec "$venv/bin/python" "$root/bench/compare_$peer.py" --embank "$root/build/bin/embank" "${@:2}"
