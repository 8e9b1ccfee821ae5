#!/usr/bin/env bash
# Tests and times embank on this machine's first GPU, in under 8 minutes, and writes gpu-report.md
# into $OUT, or else into the current folder.
#
# The kernels' parts need only nvcc. The others need what scripts/gpu-bundle.sh packs: run this from
# the unpacked bundle, or leave gpu-bundle.tar.gz beside it. $PYTHON is 3.12 or later, with PyTorch.
#
#   --build-only       stops after building, and needs no GPU
#   --rehearse FOLDER  needs no GPU either: runs small sizes on the stand-ins in FOLDER, a build/bin
#
# The exit status is 0 if every part passed or was rehearsed, 1 if one failed, 3 if one was skipped.
set -euo pipefail
report=$(realpath "${OUT:-.}")/gpu-report.md
mode=${1:-}
case $mode in
  "" | --build-only) ;;
  --rehearse) standins=$(realpath "${2:?give the folder with the stand-ins}") ;;
  *) sed -n '2,/^set/s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
cd "$(dirname "$0")/.."
export PATH=$PATH:/usr/local/cuda/bin PYTHONDONTWRITEBYTECODE=1
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
readonly seconds_in_all=460
parts=()

# part NAME WHY_NOT COMMAND...: starts a part, unless there is a reason not to. `wait` ends it.
part() {
  local file=$scratch/part-${#parts[@]} left=$((seconds_in_all - SECONDS)) why_not=$2
  parts+=("$1")
  ((left > 0)) || why_not=${why_not:-no time was left}
  if [[ -n $why_not ]]; then
    echo "Skipped: $why_not" >"$file.result"
    return
  fi
  echo "== $1" >&2
  (
    began=$SECONDS status=0
    timeout --kill-after=5 "$left" "${@:3}" >"$file.log" 2>&1 </dev/null || status=$?
    case $status in
      0) result=$([[ $mode == --rehearse ]] && echo Rehearsed || echo Passed) ;;
      77) result="Skipped: there is no GPU" ;;
      124) result="FAILED: out of time" ;;
      *) result=FAILED ;;
    esac
    # GoogleTest and pytest succeed when they skip a test.
    if ((status == 0)) && grep -Eq '^\[  SKIPPED \]|[0-9] skipped' "$file.log"; then
      result="Skipped: some of its tests"
    fi
    echo "$result ($((SECONDS - began)) s)" >"$file.result"
  ) &
}

build_kernels() {
  local flags=(-std=c++20 -O3 --fmad=false -Xcompiler=-ffp-contract=off -lineinfo "-arch=$2" -I . -I common/include)
  nvcc "${flags[@]}" -c server/kernels/cuda/kernels.cu -o "$1/kernels.o" &&
    nvcc "${flags[@]}" tests/gpu/self_test.cc server/kernels/cuda/device.cc "$1/kernels.o" -o "$1/self_test" &&
    nvcc "${flags[@]}" bench/gpu/kernels.cc "$1/kernels.o" -o "$1/bench"
}
export -f build_kernels

if [[ $mode == --build-only ]]; then
  build_kernels "$scratch" sm_80
  exit
fi

# Why each kind of part cannot run, if it cannot.
no_gpu='' no_nvcc='' no_kernels='' no_sanitizer='' no_bundle='' no_torch=''
card=$(nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null) ||
  { card="no GPU" && no_gpu="there is no GPU"; }
command -v nvcc >/dev/null || no_nvcc="nvcc is not on the PATH"
command -v compute-sanitizer >/dev/null || no_sanitizer="compute-sanitizer is not installed"
kit=$PWD
if [[ ! -d $kit/site/embank && -f scripts/gpu-bundle.tar.gz ]]; then
  tar -xzf scripts/gpu-bundle.tar.gz -C "$scratch"
  kit=$scratch/embank-gpu-kit
fi
[[ -d $kit/site/embank ]] || no_bundle="there is no bundle; scripts/gpu-bundle.sh makes it"
export PYTHONPATH=$kit/site:$PWD/bench
"$python" -c 'import numpy' 2>/dev/null || PYTHONPATH+=:$kit/site-numpy
versions=$("$python" -c 'import sys, torch; assert sys.version_info >= (3, 12)
print("Python", sys.version.split()[0], "and PyTorch", torch.__version__)' 2>/dev/null) ||
  no_torch="$python is not 3.12 or later, or has no PyTorch"

self_test=$scratch/self_test
end_to_end=(env "LD_LIBRARY_PATH=$kit/lib:$kit/site/embank.libs:${LD_LIBRARY_PATH:-}" "$kit/bin/gpu_tests" --gtest_brief=1)
shards_flags=() dlrm_flags=() architecture=native no_hardware=$no_gpu
if [[ $mode == --rehearse ]]; then
  export EMBANK_STANDINS=$standins CUDA_VISIBLE_DEVICES=''
  architecture=sm_80 self_test=$standins/gpu_self_test_standin no_gpu='' no_hardware="it needs a GPU"
  # The bundle's own programs must at least start.
  # shellcheck disable=SC2016 # The inner shell expands them.
  end_to_end=(bash -c '"${@:2}" --gtest_list_tests >/dev/null && "$1" --gtest_brief=1' - "$standins/standin_tests" "${end_to_end[@]}")
  shards_flags=(--program "$standins/embank_standin" --rows 20000 --ids 256 2048)
  dlrm_flags=(--device cpu --batch 64 --dim 16 --max-rows 10000 --shards 2 --steps 3)
else
  export EMBANK_TEST_NEEDS_GPU=1 # A test that finds no GPU then fails, and is not skipped.
fi
no_python=${no_gpu:-${no_bundle:-$no_torch}}

# The checks run side by side.
part "C++ end to end" "${no_gpu:-$no_bundle}" "${end_to_end[@]}"
part "PyTorch suite" "$no_python" "$python" -m pytest --quiet -p no:cacheprovider --config-file=/dev/null \
  --rootdir=tests/devices tests/devices/test_transfers.py tests/devices/test_scaling.py
part "Building the kernels" "${no_gpu:-$no_nvcc}" bash -c 'build_kernels "$@"' - "$scratch" "$architecture"
[[ -n ${no_gpu:-$no_nvcc} ]] || wait $!
[[ -x $scratch/bench ]] || no_kernels=${no_gpu:-the kernels were not built}
part "Kernels' self-test" "$no_kernels" "$self_test"
part "Self-test under compute-sanitizer" "${no_hardware:-${no_kernels:-$no_sanitizer}}" \
  compute-sanitizer --error-exitcode 1 --leak-check full "$self_test"
wait

# Each of the rest has the machine to itself.
part "A table larger than the GPU" "$no_python" "$python" tests/devices/mission.py && wait
part "DLRM beside nn.EmbeddingBag" "$no_python" "$python" bench/gpu/dlrm_step.py "${dlrm_flags[@]}" && wait
part "A GPU shard beside a CPU shard" "$no_python" "$python" bench/gpu/shards.py "${shards_flags[@]}" && wait
part "Kernels' speed" "${no_hardware:-$no_kernels}" "$scratch/bench" && wait
part "PyTorch's kernels" "${no_hardware:-$no_torch}" "$python" bench/gpu/pytorch.py && wait

results=$(cat "$scratch"/part-*.result)
verdict=Passed status=0
if grep -q ^FAILED <<<"$results"; then
  verdict=FAILED status=1
elif grep ^Skipped <<<"$results" | grep -qv "it needs a GPU"; then
  verdict="Incomplete, because parts were skipped" status=3
elif [[ $mode == --rehearse ]]; then
  verdict="Rehearsed without a GPU, so its figures mean nothing"
fi
summary() {
  printf '# embank on a GPU\n\n**%s.** It took %d s on %d cores, with %s, and %s.\n\n' \
    "$verdict" "$SECONDS" "$(nproc)" "${card%%$'\n'*}" "${versions:-no PyTorch}"
  printf '| part | result |\n|---|---|\n'
  for i in "${!parts[@]}"; do echo "| ${parts[i]} | $(<"$scratch/part-$i.result") |"; done
}
{
  summary
  for i in "${!parts[@]}"; do
    [[ -s $scratch/part-$i.log ]] || continue
    printf '\n## %s\n\n~~~\n%s\n~~~\n' "${parts[i]}" "$(tail -n 200 "$scratch/part-$i.log")"
  done
} >"$report"
sed '1,/^## /{/^## /!d}' "$report"
echo
summary
echo "The report is in $report"
exit "$status"
