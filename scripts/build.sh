#!/usr/bin/env bash
# Rebuilds targets in build/ after an edit, in seconds. Run scripts/test.sh or scripts/demo.sh first.
#
# Usage: scripts/build.sh [TARGET...]   (by default all)
#
# A target's sources are compiled as one unit. This takes those that differ from the last commit out
# of their units, so that the next edit of one recompiles only that file.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
export CCACHE_BASEDIR=$root

editing=$({
  git diff --name-only --diff-filter=d HEAD -- '*.cc'
  git ls-files --others --exclude-standard -- '*.cc'
} | paste --serial --delimiters ';')
grep -qsxF "EMBANK_EDITING:STRING=$editing" build/CMakeCache.txt ||
  configure build "-DEMBANK_EDITING=$editing"
build build "$@"
