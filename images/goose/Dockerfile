FROM fumehood/base:tools
ARG VERSION=1.52.0
RUN npm-unpack @aaif/goose-binary-linux-ARCH@$VERSION /opt/goose; \
    ln -s /opt/goose/bin/goose /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
