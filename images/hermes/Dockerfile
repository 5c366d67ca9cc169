FROM fumehood/base:tools
ARG VERSION=0.19.0
RUN python3 -m venv /opt/hermes; \
    /opt/hermes/bin/pip install --no-cache-dir "hermes-agent[acp,mcp]==$VERSION"; \
    ln -s /opt/hermes/bin/hermes /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
