#!/bin/sh
# Adopts the team's setup. Usage: member.sh PROFILE_FOLDER_OR_URL LEAD_PUBLIC_KEY
# The member's own git token is asked for, or read from standard input.
set -eu

pi profile use "$1" --signer "$2" </dev/null
pi secret set GIT_TOKEN
pi policy show
