FROM fumehood/base:tools
ARG VERSION=3.0.76
RUN npm-unpack @cline/cli-linux-ARCH@$VERSION /opt/cline; \
    ln -s /opt/cline/bin/cline /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
