# shellcheck shell=bash
# Runs shell functions side by side. Source it, declare each job, and call run_jobs.

# Each job belongs to a queue, which runs only so many at once. Tests have the first claim on the
# cores, because some have deadlines. Builds take what they leave, and `spare` takes the rest.
declare -A queue_width=([install]=3 [test]=2 [build]=1 [spare]=2)
declare -A queue_niceness=([install]=5 [test]=0 [build]=10 [spare]=19)

job_names=()
declare -A job_queue=() job_needs=() job_state=() job_pid=() job_start=()

# job NAME QUEUE [NEEDED...]: the function job_NAME is to run once the needed jobs have passed.
# Those must be declared first. Of the jobs that are ready, a queue starts the one declared first.
job() {
  job_names+=("$1")
  job_queue[$1]=$2
  job_needs[$1]=${*:3}
  job_state[$1]=unwanted
}

# want_jobs NAME...: has run_jobs run these, and all that they need.
want_jobs() {
  local name
  for name in "$@"; do
    job_state[$name]=waiting
    # shellcheck disable=SC2086 # It is a list.
    want_jobs ${job_needs[$name]}
  done
}

# jobs_that_are STATE: prints their names.
jobs_that_are() {
  local name
  for name in "${job_names[@]}"; do
    [[ ${job_state[$name]} != "$1" ]] || echo "$name"
  done
}

# Starts a waiting job if its turn has come, or skips it if something that it needs has not passed.
consider_job() {
  local name=$1 queue=${job_queue[$1]} other busy=0 ready=true
  for other in ${job_needs[$name]}; do
    case ${job_state[$other]} in
      failed | skipped) job_state[$name]=skipped && return ;;
      waiting | running) ready=false ;;
    esac
  done
  for other in "${!job_pid[@]}"; do
    [[ ${job_queue[$other]} != "$queue" ]] || busy=$((busy + 1))
  done
  if $ready && ((busy < ${queue_width[$queue]})); then start_job "$name"; fi
}

start_job() {
  local name=$1
  say "$(printf '%4d s  %s starts' "$SECONDS" "$name")"
  set -m # Gives the job a process group, by which all of it can be stopped.
  (
    local pid=$BASHPID
    renice --priority "${queue_niceness[${job_queue[$name]}]}" --pid "$pid" &>/dev/null || true
    trap 'times >"$job_logs/$name.cpu"' EXIT
    "job_$name"
  ) </dev/null &>"$job_logs/$name.log" &
  set +m
  job_pid[$name]=$!
  job_state[$name]=running
  job_start[$name]=$SECONDS
}

# Records the result of a job that has ended. It prints all the output of one that failed, and of
# the others only the lines that count tests or say that something was skipped.
finish_job() {
  local name=$1 pid=${job_pid[$1]} cpu
  if wait "$pid"; then job_state[$name]=passed; else job_state[$name]=failed; fi
  kill -KILL -- "-$pid" 2>/dev/null || true
  unset "job_pid[$name]"
  cpu=$(awk -F '[ms ]+' '{ sum += 60 * ($1 + $3) + $2 + $4 } END { print int(sum) }' \
    "$job_logs/$name.cpu" 2>/dev/null) || cpu=0
  say "$(printf '%4d s  %-14s %s: started at %d s, took %d s, used %d s of CPU' "$SECONDS" "$name" \
    "${job_state[$name]}" "${job_start[$name]}" $((SECONDS - ${job_start[$name]})) "$cpu")"
  if [[ ${job_state[$name]} == failed ]]; then
    cat "$job_logs/$name.log" >&2
    say "That was the output of $name"
  else
    grep -E '[0-9] (tests )?passed|% tests passed|PASSED|Skipped' "$job_logs/$name.log" |
      sed 's/^/           /' >&2 || true
  fi
}

# Interrupts the running jobs as Ctrl-C would, so that they clean up. It kills what is left 15 s later.
stop_jobs() {
  local pid deadline=$((SECONDS + 15))
  trap '' INT TERM HUP
  for pid in "${job_pid[@]}"; do kill -INT -- "-$pid" 2>/dev/null || true; done
  for pid in "${job_pid[@]}"; do
    while ((SECONDS < deadline)) && kill -0 -- "-$pid" 2>/dev/null; do sleep 0.2; done
    kill -KILL -- "-$pid" 2>/dev/null || true
  done
}

# run_jobs LOG_FOLDER: a failure stops only the jobs that need the failed one, so that one run shows
# every fault. Do not call it in a condition, where Bash would turn off `set -e` for the jobs.
run_jobs() {
  job_logs=$1
  local name
  rm -rf "$job_logs"
  mkdir -p "$job_logs"
  trap stop_jobs EXIT
  trap 'exit 130' INT TERM HUP
  while true; do
    for name in "${!job_pid[@]}"; do
      kill -0 "${job_pid[$name]}" 2>/dev/null || finish_job "$name"
    done
    for name in "${job_names[@]}"; do
      [[ ${job_state[$name]} != waiting ]] || consider_job "$name"
    done
    ((${#job_pid[@]} > 0)) || break
    sleep 0.5
  done

  local failed skipped
  failed=$(jobs_that_are failed | xargs)
  skipped=$(jobs_that_are skipped | xargs)
  [[ -z $skipped ]] || say "Not run, because what they need failed: $skipped"
  [[ -z $failed ]] || say "FAILED after $SECONDS s: $failed. The output is in $job_logs."
  [[ -z $failed ]]
}
