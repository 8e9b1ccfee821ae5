# shellcheck shell=bash
# What the other scripts share. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(
  g++ cmake ninja-build ccache mold pkg-config
  libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc libabsl-dev libhwy-dev
  libcli11-dev nlohmann-json3-dev libspdlog-dev libxxhash-dev libicu-dev zlib1g-dev
  libssl-dev libevent-dev prometheus-cpp-dev
)

# shellcheck disable=SC2034 # The scripts that source this use it.
test_packages=(libgtest-dev libgmock-dev librapidcheck-dev openssl etcd-server)

say() { echo "== $*" >&2; }

# install_packages NAME...: installs those of the Debian packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian; assuming that these are installed: $*"
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "As root, run: apt-get install ${missing[*]}"
      return 1
    fi
    sudo=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >/dev/null
}

# configure DIRECTORY CMAKE_OPTION...: prints only what goes wrong.
configure() {
  local directory=$1 generator=()
  shift
  [[ -f $directory/CMakeCache.txt ]] || generator=(-G Ninja)
  cmake -S "$root" -B "$directory" "${generator[@]}" --log-level=WARNING "$@" >/dev/null
}

# build DIRECTORY [TARGET...]
build() {
  local directory=$1
  shift
  cmake --build "$directory" --parallel "$(nproc)" --target "${@:-all}" >&2
}

# Builds build/bin/embank and build/bin/word_vectors. It needs none of the tests' packages.
build_programs() {
  install_packages "${build_packages[@]}"
  say "Building"
  [[ -f $root/build/build.ninja || -f $root/build/Makefile ]] ||
    configure "$root/build" -DEMBANK_BUILD_TESTS=OFF
  build "$root/build" embank_cli word_vectors
}

# install_python_packages DIRECTORY REQUIREMENTS_FILE [PIP_OPTION...]: makes a virtual environment, or adds to it.
install_python_packages() {
  local name=${2#"$root/"}
  local installed=$1/${name//\//-}
  cmp -s "$2" "$installed" && return
  install_packages python3 python3-dev python3-venv
  say "Installing the Python packages in $name"
  [[ -x $1/bin/python ]] || python3 -m venv "$1"
  "$1/bin/python" -m pip install --quiet --no-compile --requirement "$2" "${@:3}" >&2
  cp "$2" "$installed"
}

# Prints a Python 3.12, the first that has the stable ABI which the wheel uses. Debian 12 has none.
python_312() {
  local own=$root/build/python-3.12
  if python3.12 -c 'import ensurepip' 2>/dev/null; then
    command -v python3.12
    return
  fi
  if [[ ! -x $own/bin/python ]]; then
    command -v micromamba >/dev/null || { say "Install Python 3.12, or micromamba to fetch it" && return 1; }
    micromamba create --quiet --yes --prefix "$own" --override-channels --channel conda-forge python=3.12 pip >&2
  fi
  echo "$own/bin/python"
}

venv=$root/build/venv

# configure_for_venv CMAKE_OPTION...: has build/ build the package that `import embank` finds in $venv.
configure_for_venv() {
  local site
  site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  echo "$root/build/python" >"$site/embank.pth"
  configure "$root/build" -DEMBANK_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python" "$@"
}

install_venv_packages() {
  install_python_packages "$venv" "$root/scripts/requirements.txt"
  # TorchRec asks for the GPU build of FBGEMM, so it comes without its dependencies.
  install_python_packages "$venv" "$root/scripts/torchrec.txt" --no-deps
}

# configure_with_python CMAKE_OPTION...: the same, after making $venv with all of its packages.
configure_with_python() {
  install_venv_packages
  configure_for_venv "$@"
}
