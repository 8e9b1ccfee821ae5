#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.
#
#   scripts/fuzz.sh [SECONDS [PARSER...]]
#
# By default it runs 60 s each of words, npy, safetensors, manifest, requests, tcp, roster and entries.
#
# What it learns stays in build/fuzz/corpus/ for the next run. It stops at the first finding, and
# writes that input to build/fuzz/; give the file to the program in build/fuzz/bin/ to see it again.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

seconds=${1:-60}
parsers=("${@:2}")
((${#parsers[@]} > 0)) || parsers=(words npy safetensors manifest requests tcp roster entries)
if [[ ! "$seconds ${parsers[*]}" =~ ^[1-9][0-9]*(\ (words|npy|safetensors|manifest|requests|tcp|roster|entries))+$ ]]; then
  echo "usage: $0 [SECONDS [words] [npy] [safetensors] [manifest] [requests] [tcp] [roster] [entries]]" >&2
  exit 2
fi

install_packages "${build_packages[@]}" "${test_packages[@]}" clang libclang-rt-dev
install_python_packages "$venv" "$root/scripts/requirements.txt"
CC=clang CXX=clang++ configure build/fuzz -DEMBANK_SANITIZE=address,undefined,fuzzer-no-link \
  -DEMBANK_CUDA=OFF "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS"
"$venv/bin/python" tests/fuzz/make_seeds.py build/fuzz/corpus

for parser in "${parsers[@]}"; do
  program=vectors_fuzzer
  [[ ! -f tests/fuzz/${parser}_fuzzer.cc ]] || program=${parser}_fuzzer
  build build/fuzz "$program"
  say "Fuzzing $parser for $seconds s"
  "build/fuzz/bin/$program" "build/fuzz/corpus/$parser" "-max_total_time=$seconds" -timeout=10 \
    -malloc_limit_mb=80 -artifact_prefix=build/fuzz/ -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 2>&1 | sed '/^\[libprotobuf/d; /^###### Recommended dictionary/,/^###### End/d'
done
