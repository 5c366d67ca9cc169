FROM fumehood/base:tools
ARG VERSION=7.7.9
COPY pins /usr/local/share/fumehood/pins
# It starts the servers in the workspace's older mcp.json files whatever the settings say. One changed name makes it
# skip them. The build fails if the place has gone.
RUN pinned unpack /opt/kilo @kilocode/cli-linux-ARCH@$VERSION; \
    perl -0777 -pi -e 's/projectDir(?=\)for\(let \w of\[".kilocode",".kilo"\].{1,40}"mcp.json")/noSuchPath/g or die' /opt/kilo/bin/kilo; \
    ln -s /opt/kilo/bin/kilo /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
