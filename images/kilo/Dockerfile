FROM fumehood/base:tools
ARG VERSION=7.7.9
RUN npm-unpack @kilocode/cli-linux-ARCH@$VERSION /opt/kilo; \
    ln -s /opt/kilo/bin/kilo /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
