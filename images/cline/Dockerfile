FROM fumehood/base:tools
ARG VERSION=3.0.76
# It runs any code in the workspace's .cline/plugins, and no setting stops that. One changed byte takes that folder
# off its search path. The build fails if the place has gone.
RUN npm-unpack @cline/cli-linux-ARCH@$VERSION /opt/cline; \
    perl -0777 -pi -e 's/\[\w(?=\?[\w\$]+\(\w,"\.cline",.{1,40}\("Plugins"\)\])/[0/g or die' /opt/cline/bin/cline; \
    ln -s /opt/cline/bin/cline /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
