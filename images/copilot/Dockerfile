FROM fumehood/base:tools
ARG VERSION=1.0.102
COPY pins /usr/local/share/fumehood/pins
# Left alone, every first start unpacks 235 MB into the home folder. COPILOT_CLI_DIST_DIR is undocumented: check it
# on each upgrade.
RUN pinned unpack /opt/copilot @github/copilot-linux-ARCH@$VERSION; \
    ln -s /opt/copilot/copilot /usr/local/bin/; \
    HOME=/tmp/home COPILOT_OFFLINE=true COPILOT_AUTO_UPDATE=false copilot --help > /dev/null; \
    mv /tmp/home/.cache/copilot/pkg/linux-*/$VERSION /opt/copilot/dist; \
    chmod -R a+rX /opt/copilot/dist; \
    rm -r /tmp/home
# Hooks and subagents in the workspace can run commands, and its settings outrank the user's.
RUN mkdir /etc/github-copilot; \
    echo '{"allowManagedHooksOnly": true, "strictPluginOnlyCustomization": ["agents"]}' \
        > /etc/github-copilot/managed-settings.json
# It withholds BASH_ENV from the login shell that gives its commands their PATH.
RUN echo '[ ! -r "${FUMEHOOD_SHELL_FILE-}" ] || . "$FUMEHOOD_SHELL_FILE"' > /etc/profile.d/fumehood-copilot.sh
ENV COPILOT_CLI_DIST_DIR=/opt/copilot/dist
LABEL fumehood.cli.version=$VERSION
