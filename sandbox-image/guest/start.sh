# The container's command. Its arguments are the mount points that the host checks.
#
# The report comes before Deno, whose cache an earlier run of this zone could have written to. Until the host answers,
# nothing has run here but the image's shell, `stat` and `cut`.
command -p stat --printf '%d:%i ' -- "$@" || exit
echo
command -p cut -d ' ' -f 5,6 /proc/self/mountinfo || exit
echo
read -r _ || exit

. /opt/picket/guest/environment.sh
# The link moves off the standard streams: see pipes.ts. V8's usual room for young objects would cost a zone of ten
# packages 40 MB, and save it no time.
exec /opt/picket/bin/deno run --allow-all --no-config --no-lock --no-prompt --no-remote --quiet --unstable-detect-cjs \
  --v8-flags=--max-semi-space-size=4 --node-modules-dir=manual /opt/picket/guest/main.ts 3<&0 4>&1 </dev/null >&2
