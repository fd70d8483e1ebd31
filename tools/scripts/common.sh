# shellcheck shell=bash
# What the development scripts share: where things are, messages, packages and builds.

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
cache=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/errand
export ERRAND_UNPACKED=$cache/unpacked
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

is_preset() { [[ $1 =~ ^(release|asan|tsan|fuzz|clang|newest|coverage)$ ]]; }

# conda_forge create|install PREFIX ARGUMENT...
conda_forge() { quietly micromamba "$1" --yes --prefix "$2" --override-channels --channel conda-forge "${@:3}"; }

# The clang preset reads this: clang 19 cannot compile Debian's Cap'n Proto 0.9 as C++20.
export ERRAND_CAPNP_ROOT=${ERRAND_CAPNP_ROOT:-$cache/capnproto-1}
has_capnp_1() { [[ -x $ERRAND_CAPNP_ROOT/bin/capnp ]]; }

require_capnp_1() {
  ! has_capnp_1 || return 0
  [[ $ERRAND_CAPNP_ROOT == "$cache"/* ]] || die "ERRAND_CAPNP_ROOT is $ERRAND_CAPNP_ROOT, which has no bin/capnp"
  command -v micromamba >/dev/null || die "install micromamba, or set ERRAND_CAPNP_ROOT to a prefix with Cap'n Proto 1.x"
  say "installing Cap'n Proto 1.x from conda-forge into $ERRAND_CAPNP_ROOT"
  conda_forge create "$ERRAND_CAPNP_ROOT" capnproto=1
}

# require_opentelemetry: has the release preset build its test, where conda-forge can supply the SDK.
require_opentelemetry() {
  local prefix=$cache/opentelemetry
  if [[ ! -e $prefix/lib/libopentelemetry_trace.so ]]; then
    command -v micromamba >/dev/null || { say "leaving out the test of OpenTelemetry, which needs micromamba" && return; }
    say "installing OpenTelemetry's SDK from conda-forge into $prefix"
    # Its other dependencies are those of exporters that the test does not use.
    conda_forge create "$prefix" --no-deps libopentelemetry-cpp libopentelemetry-cpp-headers libstdcxx libgcc
  fi
  export ERRAND_OPENTELEMETRY_ROOT=$prefix
}

# require_pycapnp: has the release preset run its test, where conda-forge can supply it.
require_pycapnp() {
  local prefix=$cache/pycapnp
  if [[ ! -x $prefix/bin/python ]]; then
    command -v micromamba >/dev/null || { say "leaving out the test of pycapnp, which needs micromamba" && return; }
    say "installing pycapnp from conda-forge into $prefix"
    conda_forge create "$prefix" pycapnp=2
  fi
  export ERRAND_PYCAPNP_PYTHON=$prefix/bin/python
}

# conda_python NAME FIRST PACKAGE...: prints the path of the newest Python that conda-forge has the package FIRST for.
# It also has the other packages, and can build Errand's.
conda_python() {
  local prefix=$cache/$1
  if [[ ! -x $prefix/bin/pytest ]]; then
    say "installing Python with ${*:2} from conda-forge into $prefix"
    rm -rf "$prefix"
    conda_forge create "$prefix" python "$2" || return
    conda_forge install "$prefix" pip scikit-build-core pybind11 numpy pytest "${@:3}" || return
  fi
  echo "$prefix/bin/python"
}

# require_conda_pythons: has the release preset install the Python package, where conda-forge can supply these.
require_conda_pythons() {
  command -v micromamba >/dev/null || { say "leaving out the tests of pip and PyTorch, which need micromamba" && return; }
  # PyTorch may hold its Python back, so the newest is another.
  ERRAND_NEWEST_PYTHON=$(conda_python python-newest python) || die "could not install the newest Python"
  ERRAND_TORCH_PYTHON=$(conda_python python-torch pytorch-cpu) || die "could not install PyTorch"
  export ERRAND_NEWEST_PYTHON ERRAND_TORCH_PYTHON
}

# The newest preset reads this. It is made afresh each time, from links into micromamba's own cache.
export ERRAND_NEWEST_ROOT=$root/build/newest-tools

require_newest() {
  local built_with=$root/build/newest/conda-packages packages
  command -v micromamba >/dev/null || die "install micromamba, which fetches the newest g++ and OpenSSL"
  say "installing the newest g++, OpenSSL and c-ares from conda-forge into $ERRAND_NEWEST_ROOT"
  rm -rf "$ERRAND_NEWEST_ROOT"
  conda_forge create "$ERRAND_NEWEST_ROOT" gxx_impl_linux-64 openssl c-ares
  # That g++ cannot compile Cap'n Proto 0.9. The dependencies of 1.x would hold OpenSSL back, for a part that is not used.
  conda_forge install "$ERRAND_NEWEST_ROOT" --no-deps capnproto=1
  # A package's files keep their old times, so the build would not notice an update.
  packages=$(ls "$ERRAND_NEWEST_ROOT/conda-meta")
  [[ $packages == "$(cat "$built_with" 2>/dev/null)" ]] || rm -rf "$root/build/newest"
  install -D -m 644 <(echo "$packages") "$built_with"
}

# configure PRESET
configure() {
  require_packages build
  [[ $1 != fuzz ]] || require_packages fuzz
  if [[ $1 == clang ]]; then
    require_packages clang
    require_capnp_1
  fi
  [[ $1 != newest ]] || require_newest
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
