#!/usr/bin/env bash
# Installs the peers, builds embank, and runs one benchmark. Further arguments go to it; try --help.
#
#   dlrm            embank beside TorchRec: several ranks, and 26 features (the default)
#   compare         embank and every other peer in turn, on one table
#   groups          what a group's update costs, from 2 to 256 ranks and 1 to 1,000 tables
#   crowds          the memory that many ranks and clients take; reads during an eviction
#   features        many tables, bags, bfloat16 on the wire, TLS, creating a table
#   growth          the time for an ID as rows, batch, dim, shards and clients grow; idling; memory
#   growing_tables  tables that grow, beside dense ones
#   moves           training while shards are added, removed and restarted
#   failover        two copies beside one; the pause at a kill; heavy load
#   overlap         how much of a slow link's wait hides behind compute
#   checkpoints     a save and a restore beside a plain write, and their memory
#   saves           what background and incremental saves cost; restoring many tables
#   latency         serving bags and rows, beside Redis
#   search          top-k search, beside faiss
#   mirrors         what a mirror costs a trainer, and its lag
#   word_vectors    the demo beside gensim
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

name=dlrm
if [[ ${1:--} != -* ]]; then
  name=$1
  shift
fi
case $name in
  compare | latency) install_packages redis-server ;;
  failover) install_packages etcd-server ;;
  dlrm) install_packages iproute2 ;;
  checkpoints | crowds | features | groups | growth | growing_tables | mirrors | moves) ;;
  overlap | saves | search) ;;
  word_vectors) install_packages dict-gcide dict-wn ;;
  *)
    sed -n '2,/^set/s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
build_programs
configure_with_python -DEMBANK_BUILD_EXAMPLES=ON
install_python_packages "$venv" "$root/bench/requirements.txt"
build "$root/build" embank_python bare_kernels
export PYTHONPATH=$root/bench
exec "$venv/bin/python" "$root/bench/$name.py" "$@"
