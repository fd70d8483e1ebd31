# shellcheck shell=bash
# What the development scripts share: where things are, messages, packages and builds.

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
# shellcheck disable=SC2034 # Read by the scripts that source this file.
cache=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/errand
cores=$(nproc)
PATH=$PATH:/usr/sbin:/sbin

say() { echo "dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

usage_error() {
  say "$* (see tools/dev help)"
  exit 2
}

# Runs a command, showing its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

# shellcheck source=tools/scripts/packages.sh
source "$root/tools/scripts/packages.sh"

# configure PRESET
configure() {
  require_packages build
  quietly cmake -S "$root" --preset "$1"
}

# build_in DIRECTORY [TARGET...]: builds everything when no target is named.
build_in() {
  local directory=$1
  shift
  cmake --build "$directory" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$cores}" --target "${@:-all}"
}

# build PRESET [TARGET...]
build() {
  configure "$1"
  build_in "$root/build/$1" "${@:2}"
}

# The peers are a project of their own, so that Errand's build never looks for their libraries.
configure_peers() {
  quietly cmake -S "$root/tools/peers" -B "$root/build/peers" -G Ninja
}
