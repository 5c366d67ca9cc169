FROM fumehood/base:tools
ARG VERSION=1.19.5
COPY pins /usr/local/share/fumehood/pins
# One of its two plugin loaders runs code from the workspace whatever the settings say. One changed byte makes it
# skip every plugin. The build fails if the place has gone.
RUN pinned unpack /opt/opencode opencode-linux-ARCH@$VERSION; \
    perl -0777 -pi -e 's/\.entrypoint;if\(!\K\w(?=\)return;let \w=yield)/0/g or die' /opt/opencode/bin/opencode; \
    ln -s /opt/opencode/bin/opencode /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
