# shellcheck shell=bash
# What the set-up scripts share: they install packages only as root on Debian or Ubuntu.

fail() {
  echo "$1" >&2
  exit 1
}

can_install() { [ "$(id -u)" = 0 ] && [ -e /etc/debian_version ]; }

install_packages() {
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ "${#missing[@]}" = 0 ] && return
  # One unreachable third-party source must not stop the install.
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
