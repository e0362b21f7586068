#!/usr/bin/env bash
# far.sh STORE RUN ENGINE...: another machine, in mount and network namespaces of its own. It has the engine that the
# command starts and an sshd, and none of the tests' files. RUN/ssh and RUN/tls lead to its ports.
set -euo pipefail
store=$1 run=$2
shift 2
# The store may lie in a folder that is about to be covered.
mkdir "$run/store"
mount --bind "$store" "$run/store"
mount -t tmpfs none /tmp
mount -t tmpfs none /run
mkdir -p "$store"
mount --bind "$run/store" "$store"
mkdir /run/sshd
ip link set lo up
ssh-keygen -q -t ed25519 -N '' -f "$run/host-key"
/usr/sbin/sshd -D -e -f /dev/null -h "$run/host-key" -o ListenAddress=127.0.0.1 -o PidFile=none -o StrictModes=no \
  -o AuthorizedKeysFile="$run/authorized" -o PasswordAuthentication=no -o UsePAM=yes -o MaxStartups=200 &
socat UNIX-LISTEN:"$run/ssh",fork,backlog=200 TCP:127.0.0.1:22,retry=100,interval=0.1,nodelay &
socat UNIX-LISTEN:"$run/tls",fork,backlog=200 TCP:127.0.0.1:2376,retry=100,interval=0.1,nodelay &
"$@" &
trap 'kill $(jobs -p); wait' TERM
wait
