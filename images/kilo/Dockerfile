FROM fumehood/base:tools
ARG VERSION=7.7.9
# It starts the servers in the workspace's older mcp.json files whatever the settings say. One changed name makes it
# skip them. The build fails if the place has gone.
RUN npm-unpack @kilocode/cli-linux-ARCH@$VERSION /opt/kilo; \
    perl -0777 -pi -e 's/projectDir(?=\)for\(let \w of\[".kilocode",".kilo"\].{1,40}"mcp.json")/noSuchPath/g or die' /opt/kilo/bin/kilo; \
    ln -s /opt/kilo/bin/kilo /usr/local/bin/
LABEL fumehood.cli.version=$VERSION
