FROM fumehood/base:tools
ARG VERSION=1.5.47
COPY mend.py /tmp/
RUN npm-unpack @continuedev/cli@$VERSION /opt/continue; \
    python3 /tmp/mend.py /opt/continue/dist/index.js; \
    rm -r /tmp/mend.py /opt/continue/src /opt/continue/media /opt/continue/dist/index.js.map; \
    ln -s /opt/continue/dist/cn.js /usr/local/bin/cn
LABEL fumehood.cli.version=$VERSION
