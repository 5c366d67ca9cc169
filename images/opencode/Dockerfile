FROM fumehood/base:tools
ARG VERSION=1.19.5
RUN npm-unpack opencode-linux-ARCH@$VERSION /opt/opencode; \
    ln -s /opt/opencode/bin/opencode /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
