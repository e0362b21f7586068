#!/bin/sh
# Writes and signs a team's setup. Usage: lead.sh PROFILE_FOLDER SSH_PRIVATE_KEY GIT_HOST
set -eu
profile=$1 key=$2 git_host=$3

pi policy init --preset ci "$profile/start.toml"
{
  # Top-level keys come before the first table.
  echo 'lock = ["network", "secrets", "trust"]'
  sed "s|^allow = \[|&\\
  { host = \"$git_host\", paths = [\"/team/**\"] },|" "$profile/start.toml"
  cat <<END

[secrets.GIT_TOKEN]
from = "keyring"
hosts = ["$git_host"]
END
} >"$profile/policy.toml"
rm "$profile/start.toml"

pi policy check "$profile/policy.toml"
pi profile sign "$profile" --key "$key"
