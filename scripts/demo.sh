#!/usr/bin/env bash
# Installs what is missing, builds, and trains word vectors on 3 local shards.
# Arguments go to examples/word_vectors; try --help.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ " $* " == *" --corpus"[\ =]* ]] || install_packages dict-gcide dict-wn
build_programs
say "Starting 3 shards"
exec "$root/build/bin/embank" local --shards 3 -- "$root/build/bin/word_vectors" "$@"
