#!/usr/bin/env bash
# Runs the chaos test across network namespaces, with partitions and packet loss. Needs root.
#
#   tests/chaos/namespaces.sh [SECONDS [SEED [FLAG VALUE]...]]
#
# The trainers are in one namespace, on a bridge, and each shard in another. Nothing leads outside.
# With `--replicas 2` the test also kills shards, but never while packets are being dropped: the two
# together could take both copies. Its store is on a unix socket, which every namespace reaches.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
install_packages iproute2 nftables

seconds=${1:-60}
seed=${2:-$RANDOM}
chaos=${CHAOS:-$root/build/bin/chaos}
shards=(1 2 3 4 5)
prefix=embank-chaos-$$
net=10.77.0
trainers=100
made=()
pid=
fault_lock=$(mktemp)

clean_up() {
  rm -f "$fault_lock"
  if [[ -n $pid ]]; then kill "$pid" 2>/dev/null || true; fi
  for name in "${made[@]}"; do ip netns delete "$name"; done
}
trap clean_up EXIT

# make_host NUMBER
make_host() {
  ip netns add "$prefix-$1"
  made+=("$prefix-$1")
  ip -n "$prefix-$1" link set lo up
  ip netns exec "$prefix-$1" nft -f - <<<'
    add table ip chaos
    add counter ip chaos dropped
    add chain ip chaos input { type filter hook input priority 0; }'
}

# drop NUMBER CONDITION: that host silently drops such packets as they arrive.
drop() { ip netns exec "$prefix-$1" nft "add rule ip chaos input iifname != lo $2 counter name dropped drop"; }

heal() { for name in "${made[@]}"; do ip netns exec "$name" nft flush chain ip chaos input; done; }

make_host $trainers
ip -n "$prefix-$trainers" link add name hub up type bridge
ip -n "$prefix-$trainers" address add "$net.$trainers/24" dev hub
hosts=
for i in "${shards[@]}"; do
  make_host "$i"
  ip -n "$prefix-$trainers" link add name "to$i" up master hub type veth peer name uplink netns "$prefix-$i"
  ip -n "$prefix-$i" address add "$net.$i/24" dev uplink
  ip -n "$prefix-$i" link set uplink up
  hosts+=${hosts:+,}$prefix-$i=$net.$i
done

ip netns exec "$prefix-$trainers" "$chaos" --seconds "$seconds" --seed "$seed" --hosts "$hosts" \
  --fault-lock "$fault_lock" "${@:3}" &
pid=$!
exec {lock}<"$fault_lock"

RANDOM=$seed
partitions=0
lossy_spells=0
while sleep $((1 + RANDOM % 3)) && kill -0 $pid 2>/dev/null; do
  flock "$lock"
  victim=$((1 + RANDOM % ${#shards[@]}))
  kind=$((RANDOM % 6))
  case $kind in
    0) drop $victim "" && drop $trainers "ip saddr $net.$victim" ;; # Cut off.
    1) drop $victim "ip saddr != $net.$trainers" ;;                 # From the other shards only.
    2) drop $victim "ip saddr $net.$trainers" ;;                    # From the trainers only.
    3) drop $trainers "ip saddr $net.$victim" ;;                    # It hears, and is not heard.
    *)
      percent=$((1 + RANDOM % 15))
      for i in $trainers "${shards[@]}"; do drop "$i" "numgen random mod 100 < $percent"; done
      ;;
  esac
  if ((kind < 4)); then partitions=$((partitions + 1)); else lossy_spells=$((lossy_spells + 1)); fi
  sleep $((1 + RANDOM % 6))
  heal
  flock --unlock "$lock"
done

dropped=0
for name in "${made[@]}"; do
  dropped=$((dropped + $(ip netns exec "$name" nft list counter ip chaos dropped | awk '/packets/ {print $2}')))
done
echo "partitions $partitions, lossy spells $lossy_spells, packets dropped $dropped"
finished=$pid
pid=
wait "$finished"
