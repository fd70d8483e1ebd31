# shellcheck shell=bash
# Finds and installs the packages of packages.txt. Sourced by common.sh.

scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

# apt_as_root ARGUMENT...: runs apt-get unattended, with its output on stderr.
apt_as_root() {
  local sudo=()
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "sudo is not installed; run this as root: apt-get $*"
    sudo=(sudo)
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get --quiet --yes -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

# probe_succeeds PROBE: see the last column of packages.txt.
probe_succeeds() {
  case $1 in
    '<'*) g++ -E -x c++ - <<<"#if !__has_include($1)"$'\n#error\n#endif' ;;
    /*) compgen -G "$1" ;;
    *) command -v "$1" ;;
  esac &>/dev/null
}

# missing_packages GROUP...: prints one name a line.
missing_packages() {
  local group package probe installed=
  if is_debian; then
    installed=$(dpkg-query --show --showformat='${db:Status-Status}:${Package} ')
  fi
  while read -r group package probe; do
    [[ -n $group && " $* " == *" $group "* ]] || continue
    if [[ -n $installed ]]; then
      [[ " $installed" == *" installed:$package "* ]] || echo "$package"
    else
      probe_succeeds "$probe" || echo "$package"
    fi
  done <"$scripts/packages.txt" | sort -u
}

# require_packages GROUP...: installs what is missing on Debian; elsewhere names it and exits.
require_packages() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  is_debian || die "install this system's equivalents of these Debian packages: ${missing[*]}"
  say "installing ${missing[*]}"
  # One unreachable repository fails the update, yet the others may have all that is needed.
  apt_as_root update || say "could not refresh every package index; trying with what there is"
  apt_as_root install --no-install-recommends -o "DPkg::Pre-Install-Pkgs::=${scripts@Q}/refuse_services" \
    "${missing[@]}" || die "could not install ${missing[*]}"
}

# download_packages PACKAGE...: into the current folder.
download_packages() {
  apt-get download "$@" &>/dev/null && return
  say "refreshing the package index to find $*"
  apt_as_root update || true
  quietly apt-get download "$@"
}

# Makes the group "unpacked" usable without installing it, through PATH and $ERRAND_UNPACKED/PACKAGE.
require_unpacked() {
  local missing package
  is_debian || { require_packages unpacked && return; }
  mapfile -t missing < <(missing_packages unpacked)
  mkdir -p "$ERRAND_UNPACKED"
  for package in "${missing[@]}"; do
    [[ -d $ERRAND_UNPACKED/$package ]] || unpack "$package" || die "could not unpack $package"
    PATH=$PATH:$ERRAND_UNPACKED/$package/usr/bin
  done
}

# unpack PACKAGE: its folder appears whole or not at all, even if another checkout does the same.
unpack() (
  say "unpacking $1 into $ERRAND_UNPACKED"
  work=$(mktemp -d "$ERRAND_UNPACKED/$1.XXXXXX") || exit
  trap 'rm -rf "$work"' EXIT
  cd "$work" && download_packages "$1" && dpkg-deb --extract ./*.deb files || exit
  mv --no-target-directory files "$ERRAND_UNPACKED/$1" || [[ -d $ERRAND_UNPACKED/$1 ]]
)
