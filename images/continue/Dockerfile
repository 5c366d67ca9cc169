FROM fumehood/base:tools
ARG VERSION=1.5.47
COPY pins /usr/local/share/fumehood/pins
COPY mend.py /tmp/
COPY cn /usr/local/bin/
# Node keeps a compile cache for each user.
RUN pinned unpack /opt/continue @continuedev/cli@$VERSION; \
    python3 /tmp/mend.py /opt/continue/dist/index.js; \
    install -d -o agent /opt/continue/cache /tmp/home; \
    HOME=/tmp/home setpriv --reuid agent cn --version; \
    chmod -R a+rX /opt/continue/cache; \
    rm -r /tmp/mend.py /tmp/home /opt/continue/src /opt/continue/media /opt/continue/dist/index.js.map
LABEL fumehood.cli.version=$VERSION
