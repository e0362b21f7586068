# The container's command. Its arguments are the mount points that the host checks.
#
# The report comes before Deno, whose cache an earlier run of this zone could have written to. Until the host answers,
# nothing has run here but the image's shell and `stat`.
command -p stat --printf '%d:%i ' -- "$@" || exit
echo
read -r _ || exit

# The link moves off the standard streams: see pipes.ts.
exec /opt/picket/bin/deno run --allow-all --no-config --no-lock --no-prompt --no-remote --quiet --unstable-detect-cjs \
  --node-modules-dir=manual /opt/picket/guest/main.ts 3<&0 4>&1 </dev/null >&2
