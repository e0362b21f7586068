# The sandbox image: Picket's runtime, laid over any glibc base. `pi image build` sets the arguments.
ARG DEBIAN
ARG BASE

# The host's CA bundle and its npm and pip configuration are used in this stage alone, which is no part of the result.
FROM $DEBIAN AS runtime
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    npm gcc libc6-dev musl-tools python3-pip
WORKDIR /opt/picket
COPY package.json package-lock.json ./
COPY host /host
RUN NODE_EXTRA_CA_CERTS=/host/ca.crt npm ci --userconfig /host/npmrc --ignore-scripts --no-audit --no-fund \
 && find node_modules -type f -name '*.map' -delete \
 && mkdir bin guest \
 && ln -sr node_modules/@deno/linux-*/deno node_modules/node-linux-*/bin/node node_modules/@vscode/ripgrep-*/bin/rg bin \
 && ln -sr node_modules/@pnpm/exe.linux-*/pnpm bin \
 && ln -sr node_modules/npm/bin/npm-cli.js bin/npm \
 && ln -sr node_modules/npm/bin/npx-cli.js bin/npx \
 && chmod -R a+rX . && chmod a+x bin/*
COPY requirements.txt /
RUN PIP_CONFIG_FILE=/host/pip.conf pip install --cert /host/ca.crt --no-cache-dir --only-binary :all: --target /uv -r /requirements.txt \
 && cp /uv/bin/uv /uv/bin/uvx bin
# Static, so that they run on any base, and with musl, which starts faster than glibc.
COPY launch.c keeper.c /
RUN for name in launch keeper; do musl-gcc -static -Os -s -Wall -Wextra -Werror -o bin/$name /$name.c || exit; done
# Linked against no C library, so that it takes whichever version of glibc the base has.
COPY requests.c /
RUN gcc -shared -fPIC -nostdlib -fno-stack-protector -Os -s -Wall -Wextra -Werror -o requests.so /requests.c
# No program reads these: other systems' headers, Node's debugging symbols, and the model SDKs' sources and types.
RUN cd node_modules && strip node-linux-*/bin/node \
 && find node-linux-*/include/node/openssl/archs -mindepth 1 -maxdepth 1 ! -name "linux-$(uname -m)" -exec rm -r {} + \
 && rm -rf openai/src @anthropic-ai/sdk/src @aws-sdk/*/dist-types @smithy/*/dist-types \
 && find openai @anthropic-ai @google -type f \( -name '*.d.*ts' -o -name '*.md' \) -delete
# Some archives bring their author's id, for which a rootless or remapping engine has no room.
RUN find . \( ! -user 0 -o ! -group 0 \) -exec chown -h 0:0 {} +

FROM $BASE
USER root
# Where there is apt, the usual tools are filled in. Any other base brings its own, bash at the least.
RUN missing=; \
    for tool in bash:bash git:git curl:curl make:make ps:procps python3:python3-venv cc:gcc cc:libc6-dev \
        git-lfs:git-lfs jq:jq patch:patch unzip:unzip xz:xz-utils g++:g++ pkg-config:pkg-config; do \
      command -v "${tool%:*}" >/dev/null || missing="$missing ${tool#*:}"; \
    done; \
    command -v python3 >/dev/null || missing="$missing python3-pip"; \
    [ -e /etc/ssl/certs/ca-certificates.crt ] || missing="$missing ca-certificates"; \
    [ -e /usr/share/zoneinfo/UTC ] || missing="$missing tzdata"; \
    if [ -n "$missing" ] && command -v apt-get >/dev/null; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing \
      && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb || exit; \
    fi; \
    command -v bash >/dev/null || { echo "The base image has no bash." >&2; exit 1; }
# A base may carry an older layer of Picket's.
RUN rm -rf /opt/picket
COPY --from=runtime /opt/picket /opt/picket
# The base's own tools win. The mount points exist already, which saves the engine work at each start.
RUN for tool in node npm npx pnpm rg uv uvx; do command -v $tool >/dev/null || ln -s /opt/picket/bin/$tool /usr/local/bin; done \
 && if ! command -v python >/dev/null && command -v python3 >/dev/null; then ln -s "$(command -v python3)" /usr/local/bin/python; fi \
 && mkdir -p /picket/home /picket/cache /picket/lease && mkdir -p -m 777 /picket/store \
 && { /opt/picket/bin/deno --version || { echo "The base image must be built on glibc." >&2; exit 1; }; }
# Pi's bundle of typebox, less each file's first line, which would start Deno's slow Node layer for nothing.
RUN mkdir -m 755 /opt/picket/typebox && cd /opt/picket/node_modules/@earendil-works/pi-coding-agent/dist/bundle/chunks \
 && for chunk in chunk-BK73QR35.js chunk-JXWJOIH4.js; do tail -n +2 $chunk > /opt/picket/typebox/$chunk || exit; done
# A cluster shows no labels of an image, so the recipe is named in a file too.
ARG RECIPE
RUN echo "$RECIPE" > /opt/picket/recipe
