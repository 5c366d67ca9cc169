FROM fumehood/base:tools
ARG VERSION=0.72.0
RUN npm install --global --ignore-scripts --cache /tmp/npm @google/gemini-cli@$VERSION; \
    rm -r /tmp/npm
LABEL fumehood.cli.version=$VERSION
