# What every program of a zone starts with. Whatever installs for a user goes into the zone's home.
export PATH="/opt/picket/guest/bin:/opt/picket/guest/git:$HOME/.local/bin:$HOME/.cargo/bin:$HOME/go/bin:$HOME/.local/share/pnpm/bin:$PICKET_PATH$PATH"
export LANG="${LANG:-C.UTF-8}" AI_AGENT=pi PI_CODING_AGENT=true
export NPM_CONFIG_PREFIX="$HOME/.local" CARGO_HOME="$HOME/.cargo" GOPATH="$HOME/go" PNPM_HOME="$HOME/.local/share/pnpm"
# Debian's pip refuses even `--user` without this. The system's own packages are read-only anyway.
export PIP_BREAK_SYSTEM_PACKAGES=1
# The home is another mount than the workspace, so no hard link joins them. pnpm would then put its store in the workspace.
export PNPM_CONFIG_STORE_DIR="$PNPM_HOME/store" UV_LINK_MODE=copy
