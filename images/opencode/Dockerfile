FROM fumehood/base:tools
ARG VERSION=1.19.5
# One of its two plugin loaders runs code from the workspace whatever the settings say. One changed byte makes it
# skip every plugin. The build fails if the place has gone.
RUN npm-unpack opencode-linux-ARCH@$VERSION /opt/opencode; \
    perl -0777 -pi -e 's/\.entrypoint;if\(!\K\w(?=\)return;let \w=yield)/0/g or die' /opt/opencode/bin/opencode; \
    ln -s /opt/opencode/bin/opencode /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
