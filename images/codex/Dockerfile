FROM fumehood/base:tools
ARG VERSION=0.177.4
COPY pins /usr/local/share/fumehood/pins
# The resources are for voice and for Codex's own inner sandbox; neither is used.
RUN pinned unpack /opt/codex @openai/codex@$VERSION-linux-ARCH; \
    rm -r /opt/codex/vendor/*/codex-resources/*; \
    ln -s /opt/codex/vendor/*/bin/codex /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
