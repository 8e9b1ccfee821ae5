#!/usr/bin/env bash
# Runs a shard and a copy of COMMAND on every node of the job, and ends with COMMAND's status.
#
#   sbatch --nodes=4 deploy/slurm/train.sh python3 deploy/train.py
#
# Submit it from a folder that the nodes share, with `embank` on the PATH. The rows end with the
# job, so COMMAND saves checkpoints. SHARD_MEMORY and SHARD_PORT override the defaults below.
#
#SBATCH --job-name=embank
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

if (($# == 0)); then
  echo "usage: sbatch --nodes=N train.sh COMMAND..." >&2
  exit 2
fi
memory=${SHARD_MEMORY:-50%} # The rest of the node is the trainer's.
port=${SHARD_PORT:-7070}
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
on_each_node=(srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES"
  --ntasks-per-node=1)

# Each job has credentials of its own, in a folder that only its user can read.
secrets=$(mktemp -d "$PWD/.embank-$SLURM_JOB_ID.XXXXXX")
shards=
clean_up() {
  rm -rf "$secrets"
  if [[ -n $shards ]]; then kill "$shards" 2>/dev/null || true; fi
}
trap clean_up EXIT

# each_node FORMAT: joins what it makes of each node's name with commas.
each_node() { xargs printf "$1\n" <<<"$nodes" | paste -sd,; }

openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$secrets/tls.key"
openssl req -x509 -days 365 -subj /CN=embank -addext "subjectAltName=$(each_node DNS:%s)" \
  -key "$secrets/tls.key" -out "$secrets/tls.crt"
openssl rand -hex 32 >"$secrets/token"

EMBANK_CLUSTER=$(each_node "%s:$port")
export EMBANK_CLUSTER EMBANK_TLS_CA=$secrets/tls.crt EMBANK_TOKEN_FILE=$secrets/token
unset EMBANK_TOKEN

"${on_each_node[@]}" --kill-on-bad-exit embank serve --listen="0.0.0.0:$port" \
  --memory-limit="$memory" --tls-cert="$secrets/tls.crt" --tls-key="$secrets/tls.key" \
  --token-file="$secrets/token" &
shards=$!

embank status --wait --timeout 120
"${on_each_node[@]}" --kill-on-bad-exit "$@"
