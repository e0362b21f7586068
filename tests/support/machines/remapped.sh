#!/usr/bin/env bash
# remapped.sh STORE RUN COMMAND...: runs an engine that needs a user with subordinate ids. That user, 54321, exists only
# in this mount namespace, where RUN/store leads to STORE whatever lies above it.
set -euo pipefail
store=$1 run=$2
shift 2
mkdir "$run/store" "$run/etc"
mount --bind "$store" "$run/store"
cp -a /etc/. "$run/etc"
echo "stranger:x:54321:54321::$run:/bin/sh" >>"$run/etc/passwd"
echo "stranger:x:54321:" >>"$run/etc/group"
echo "stranger:3000000:65536" | tee "$run/etc/subuid" >"$run/etc/subgid"
mount --bind "$run/etc" /etc
chmod 755 "$run"
ip link set lo up
exec "$@"
