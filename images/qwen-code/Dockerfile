FROM fumehood/base:tools
ARG VERSION=0.24.4
COPY pins /usr/local/share/fumehood/pins
# The package's own command is a launcher that starts cli.js in a second process.
RUN pinned npm /opt/qwen-code @qwen-code/qwen-code@$VERSION; \
    rm /usr/local/bin/qwen; \
    printf '#!/bin/sh\nexec node %s "$@"\n' /opt/qwen-code/node_modules/@qwen-code/qwen-code/cli.js > /usr/local/bin/qwen; \
    chmod 755 /usr/local/bin/qwen
LABEL fumehood.cli.version=$VERSION
