#!/usr/bin/env bash
# Sourced by `run` and `lint`: installs the pinned outside programs and puts them on PATH.
# Everything lands in .cache and node_modules beside this file; delete those to start afresh.

interop=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=$interop/.cache
node_version=22.22.3
minio_version=2025.01.20.14.49.07
valkey_version=9.1.0
deployment_packages=(
  actionlint=1.7.12 docker-compose=5.5.1 etcd=3.4.16 kubernetes-helm=4.2.0 kubernetes-server=1.34.3 seaweedfs=4.18
)

fail() {
  echo "tests/interop: $*" >&2
  exit 1
}

# need PROGRAM DEBIAN_PACKAGE
need() {
  command -v "$1" >/dev/null || install_package "$1" "$2"
}

# install_package WHAT DEBIAN_PACKAGE
install_package() {
  if [[ $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
    fail "$1 is missing (Debian package $2)"
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

# The fixtures are TypeScript, which Node runs as it stands from 22.18 on.
node_is_recent() {
  node -e 'process.exit(process.features.typescript ? 0 : 1)' 2>/dev/null
}

install_node() {
  node_is_recent && return
  PATH=$cache/node/bin:$PATH
  hash -r
  node_is_recent && return
  rm -rf "$cache/node"
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$cache/node" --channel conda-forge "nodejs=$node_version"
  elif command -v npm >/dev/null; then
    local arch
    arch=$(node -p process.arch)
    npm install --global --prefix "$cache/node" --ignore-scripts "node-linux-$arch@$node_version"
  fi
  hash -r
  node_is_recent || fail "Node.js 22.18 or later is missing, and neither micromamba nor npm installed it"
}

install_npm_packages() {
  local stamp=$interop/node_modules/installed-lock.json
  cmp -s "$interop/package-lock.json" "$stamp" && return
  command -v npm >/dev/null || fail "npm is missing"
  (cd "$interop" && npm ci --ignore-scripts)
  # The one install script that is needed: it links Claude Code's binary into place.
  node "$interop/node_modules/@anthropic-ai/claude-code/install.cjs"
  cp "$interop/package-lock.json" "$stamp"
}

# One virtual environment for each requirements file, since the SDK versions exclude each other.
install_python_packages() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "Python 3.11 or later is missing, or its venv module is (Debian package python3-venv)"
  local requirements venv
  for requirements in "$interop"/requirements/*.txt; do
    venv=$cache/$(basename "$requirements" .txt)
    cmp -s "$requirements" "$venv/installed.txt" && continue
    echo "Installing $requirements"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$venv/installed.txt"
  done
}

# install_server NAME PROGRAM PACKAGE=VERSION. Only `run` calls this. The tests find it at .cache/NAME/bin/PROGRAM.
install_server() {
  [[ -x $cache/$1/bin/$2 ]] && return
  command -v micromamba >/dev/null || fail "micromamba is missing; it installs conda-forge's $3"
  rm -rf "${cache:?}/$1"
  micromamba create --quiet --yes --prefix "$cache/$1" --channel conda-forge "$3" ||
    fail "micromamba could not install conda-forge's $3"
}

install_servers() {
  install_server minio minio "minio-server=$minio_version"
  install_server valkey valkey-server "valkey-server=$valkey_version"
}

# What the tests' package index serves. Their npm registry serves node_modules. Only `run` calls this.
download_wheels() {
  local pins
  cmp -s <(cat "$interop"/wheels/*.txt) "$cache/wheels/downloaded.txt" && return
  rm -rf "$cache/wheels"
  for pins in "$interop"/wheels/*.txt; do
    "$cache/runner/bin/python" -m pip download --quiet --no-deps --only-binary :all: \
      --dest "$cache/wheels" --requirement "$pins"
  done
  cat "$interop"/wheels/*.txt >"$cache/wheels/downloaded.txt"
}

# What checks deploy/ and helm/. Only `run` calls this.
install_deployment_tools() {
  local programs=$cache/deployment schemas=$cache/kubernetes
  if ! cmp -s <(echo "${deployment_packages[*]}") "$programs/installed.txt"; then
    command -v micromamba >/dev/null || fail "micromamba is missing; it installs conda-forge's ${deployment_packages[*]}"
    rm -rf "$programs"
    micromamba create --quiet --yes --prefix "$programs" --channel conda-forge "${deployment_packages[@]}" ||
      fail "micromamba could not install conda-forge's ${deployment_packages[*]}"
    echo "${deployment_packages[*]}" >"$programs/installed.txt"
  fi
  if ! cmp -s "$interop/kubernetes/package-lock.json" "$schemas/installed-lock.json"; then
    mkdir -p "$schemas"
    cp "$interop"/kubernetes/package*.json "$schemas"
    (cd "$schemas" && npm ci --ignore-scripts && cp package-lock.json installed-lock.json)
  fi
}

mkdir -p "$cache"
install_node
install_npm_packages
install_python_packages
