#!/bin/sh
# Runs one task with no terminal and no keyring. Usage, in the checkout: job.sh PROMPT
set -eu

PI_SYSTEM_POLICY=$(cd "$(dirname "$0")" && pwd)/policy.toml
export PI_SYSTEM_POLICY

pi policy check
pi image build

status=0
pi --fail-on-denial --no-approve -p "$1" </dev/null || status=$?

pi audit --denied
pi audit verify
exit "$status"
