FROM fumehood/base:tools
ARG VERSION=0.19.0
COPY pins /usr/local/share/fumehood/pins
RUN pinned pip /opt/hermes "hermes-agent[acp,mcp]==$VERSION"; \
    ln -s /opt/hermes/bin/hermes /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
