#!/usr/bin/env bash
# Builds deploy/Dockerfile with buildah, and trains against two shards that run from the image.
#
# It needs root, and pulls no image: debootstrap makes the bases, from this machine's Debian mirror,
# and that of the CUDA image takes this machine's toolkit. It keeps them all in build/image.
#
# Usage: scripts/image-check.sh [cpu|cuda]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

device=${1:-cpu}
work=$root/build/image
export BUILDAH_ISOLATION=chroot
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
scratch=$(mktemp -d)
trap '"${buildah[@]}" rm --all >/dev/null; rm -rf "$scratch"' EXIT
install_packages buildah debootstrap iproute2 openssl
mkdir -p "$work"

# make_image NAME FOLDER PATH: an image that has only the folder, at that path.
make_image() {
  local container
  container=$("${buildah[@]}" from scratch)
  "${buildah[@]}" copy --quiet "$container" "$2" "$3"
  "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  "${buildah[@]}" commit --quiet --rm "$container" "$1" >/dev/null
}
has_image() { "${buildah[@]}" inspect --type image "$1" &>/dev/null; }

# The bases fetch their packages as this machine does.
make_bases() {
  local system=$scratch/system mirror
  # shellcheck disable=SC2016 # It is apt's own variable.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1)
  debootstrap --variant=minbase --include=ca-certificates bookworm "$system" "$mirror" >/dev/null
  cp -rL /etc/apt/apt.conf.d "$system/etc/apt"
  cp -L /etc/ssl/certs/ca-certificates.crt "$system/etc/ssl/certs"
  mkdir -p "$system/usr/local/share"
  cp -rL /usr/local/share/ca-certificates "$system/usr/local/share"
  python3 -m pip config list | sed -n "s/^[^.]*\.\(index-url\|trusted-host\)='\(.*\)'/\1 = \2/p" | sort -u |
    cat <(printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n') - >"$system/etc/pip.conf"
  make_image embank-base "$system" /
  # Like the python image, the second has pip, which installs into /usr/local.
  chroot "$system" apt-get install -y -qq --no-install-recommends python3-pip >/dev/null
  echo "break-system-packages = true" >>"$system/etc/pip.conf"
  make_image embank-python "$system" /
}

has_image embank-python || { say "Making the base images" && make_bases; }
if [[ $device == cuda ]] && ! has_image embank-toolkit; then
  toolkit=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
  mkdir "$scratch/toolkit"
  # The libraries that embank does not link would be gigabytes, in every layer.
  tar -C "$toolkit" --exclude={'libcu[bfprs]*','libcudnn*','libn[cp]*','libnv[!v]*','nsight*'} -c . |
    tar -x -C "$scratch/toolkit"
  make_image embank-toolkit "$scratch/toolkit" /usr/local/cuda-13.0
fi

say "Building the $device image"
"${buildah[@]}" build --pull-never --file "$root/deploy/Dockerfile" --tag "embank:$device" \
  --build-arg "DEVICE=$device" --build-arg BUILD_IMAGE=localhost/embank-base \
  --build-arg RUNTIME_IMAGE=localhost/embank-python --build-arg CUDA_IMAGE=localhost/embank-toolkit \
  "$root" >"$work/build.log" 2>&1 || { tail -n 40 "$work/build.log" >&2 && exit 1; }

say "Training against it"
"$root/deploy/make-secrets.sh" "$scratch/secrets" 127.0.0.1
chown -R 65532 "$scratch/secrets"
container=$("${buildah[@]}" from --pull-never "embank:$device")
# In a network of its own, and with process IDs of its own, so that the shards end with it.
timeout 300 unshare --net --pid --fork --kill-child --mount-proc bash -euo pipefail -s -- "$device" \
  "${buildah[@]}" run --volume "$scratch/secrets:/etc/embank:ro" --env EMBANK_TLS_CA=/etc/embank/tls.crt \
  --env EMBANK_TOKEN_FILE=/etc/embank/token --env EMBANK_CLUSTER=127.0.0.1:7070,127.0.0.1:7080 \
  "$container" -- <<'SCRIPT'
device=$1
shift
inside=("$@")
run() { "${inside[@]}" "$@" </dev/null; }
ip link set lo up
[[ $(run id -u) == 65532 ]]
[[ $(run sh -c 'ls /usr/lib/*/ | grep -c "grpc\|protobuf\|absl" || true') == 0 ]]
for port in 7070 7080; do
  run embank serve "--listen=0.0.0.0:$port" --memory-limit=1GiB "--data-dir=/var/lib/embank/$port" \
    --tls-cert=/etc/embank/tls.crt --tls-key=/etc/embank/tls.key --token-file=/etc/embank/token &
done
run embank status --wait >/dev/null
run python3 /opt/embank/train.py | awk '{ print } NR == 1 { first = $NF } END { exit !(NR > 1 && $NF < first / 100) }'
run embank status
# Without a GPU, the reason tells whether the image has the code for one.
reason=$(run timeout 20 embank serve --listen=127.0.0.1:0 --device=cuda:0 2>&1 || true)
echo "$reason"
[[ $device == cpu || $reason == *"NVIDIA driver"* || $reason == *listening* ]]
SCRIPT
say "Passed in $SECONDS s: the $device image"
