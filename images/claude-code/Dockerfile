# Claude Code's licence grants no right to redistribute it: build this image where it runs, and do not publish it.
FROM fumehood/base:tools
ARG VERSION=2.1.358
COPY pins /usr/local/share/fumehood/pins
RUN pinned unpack /opt/claude-code @anthropic-ai/claude-code-linux-ARCH@$VERSION; \
    ln -s /opt/claude-code/claude /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
