#!/bin/sh
# Works on a stranger's pull request, with no terminal and no keyring, and changes nothing of the checkout.
# Usage, in the checkout: job.sh PROMPT OUT_FOLDER [BRANCH]
set -eu
prompt=$1 out=$2 branch=${3:-} stage=ci-$$

PI_SYSTEM_POLICY=$(cd "$(dirname "$0")" && pwd)/policy.toml
export PI_SYSTEM_POLICY

mkdir -p "$out"
rm -f "$out/changes.patch"
pi image build

status=0
pi --stage="$stage" --no-approve --no-context-files --fail-on-denial --result "$out/result.json" \
  -p -- "$prompt" </dev/null || status=$?

# A run that was cut short leaves its patch too, for a person to read. Only a whole one becomes a branch.
if pi changes diff "$stage" >"$out/changes.patch"; then
  if [ "$status" = 0 ] && [ -n "$branch" ] && [ -s "$out/changes.patch" ]; then
    pi changes apply "$stage" --branch "$branch" || status=$?
  fi
  pi changes drop "$stage"
fi

pi audit story >"$out/story.txt" || true
pi audit verify
pi audit ship
exit "$status"
