FROM fumehood/base:tools
ARG VERSION=0.24.4
# The package's own command is a launcher that starts cli.js in a second process.
RUN npm install --global --ignore-scripts --cache /tmp/npm @qwen-code/qwen-code@$VERSION; \
    rm -r /tmp/npm /usr/local/bin/qwen; \
    printf '#!/bin/sh\nexec node %s "$@"\n' "$(npm root --global)/@qwen-code/qwen-code/cli.js" > /usr/local/bin/qwen; \
    chmod 755 /usr/local/bin/qwen
LABEL fumehood.cli.version=$VERSION
