FROM fumehood/base:tools
ARG VERSION=1.52.0
COPY pins /usr/local/share/fumehood/pins
RUN pinned unpack /opt/goose @aaif/goose-binary-linux-ARCH@$VERSION; \
    ln -s /opt/goose/bin/goose /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
