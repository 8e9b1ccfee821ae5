#!/usr/bin/env bash
# Puts the programs that tests/deploy runs in build/deploy-tools/bin. It installs no service.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# Each is one static program or several, so their dependencies are left out.
conda_packages=(kubernetes-server=1.34.3 kubernetes-helm=4.2.0 docker-compose=5.5.1 grpcurl=1.9.3
  seaweedfs=4.18)
conda_programs=(kube-apiserver kube-controller-manager helm docker-compose grpcurl weed)
# Debian 12 fixes their versions: 2.42 and 3.4. conda-forge's Prometheus has no promtool.
debian_packages=(prometheus etcd-server)
debian_programs=(prometheus promtool etcd)

tools=$root/build/deploy-tools
wanted="${conda_packages[*]} ${debian_packages[*]}"

install_packages bubblewrap iproute2 openssl
[[ $(cat "$tools/installed" 2>/dev/null) != "$wanted" ]] || exit 0
if ! command -v micromamba >/dev/null; then
  say "Install micromamba, which fetches ${conda_packages[*]} from conda-forge"
  exit 1
fi

say "Fetching $wanted"
rm -rf "$tools"
mkdir -p "$tools/bin" "$tools/debian"
micromamba create --quiet --yes --no-deps --prefix "$tools/conda" \
  --override-channels --channel conda-forge "${conda_packages[@]}" >&2
for program in "${conda_programs[@]}"; do ln -s "../conda/bin/$program" "$tools/bin"; done

cd "$tools/debian"
download() { apt-get download -qq -o APT::Sandbox::User=root "${debian_packages[@]}"; }
download || { apt-get update -qq && download; } # The package lists may be missing or stale.
for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
for program in "${debian_programs[@]}"; do ln -s "../debian/usr/bin/$program" "$tools/bin"; done

echo "$wanted" >"$tools/installed"
