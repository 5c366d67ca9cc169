FROM fumehood/base:tools
ARG VERSION=3.0.76
COPY pins /usr/local/share/fumehood/pins
# It runs any code in the workspace's .cline/plugins, and no setting stops that. One changed byte takes that folder
# off its search path. Under ACP it also leaves compaction off, which a second change sets in place of two unset
# fields. The build fails if either place has gone.
RUN pinned unpack /opt/cline @cline/cli-linux-ARCH@$VERSION; \
    perl -0777 -pi -e 's/\[\w(?=\?[\w\$]+\(\w,"\.cline",.{1,40}\("Plugins"\)\])/[0/g or die' /opt/cline/bin/cline; \
    perl -0777 -pi -e 's/execution:void 0,verbose:!1,sandbox:!1,(?=thinking:this\.)/compaction:{enabled:!0},sandbox:!1,    /g or die' /opt/cline/bin/cline; \
    ln -s /opt/cline/bin/cline /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
