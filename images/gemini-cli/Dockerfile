FROM fumehood/base:tools
ARG VERSION=0.72.0
COPY pins /usr/local/share/fumehood/pins
RUN pinned npm /opt/gemini-cli @google/gemini-cli@$VERSION
# Two mends. It excludes its own ask_user by a name that also hides the server's tool. And it does not retry a cut
# model stream, but forgets the prompt. The build fails if either line has gone.
RUN cd /opt/gemini-cli/node_modules/@google/gemini-cli/bundle; \
    mend() { files=$(grep -lF "$1" *.js); sed -i "s/$1/$2/" $files; }; \
    mend 'extraExcludes.push(ASK_USER_TOOL_NAME)' 'extraExcludes.push("AskUserTool")'; \
    mend 'lowerMessage.includes(FETCH_FAILED_MESSAGE)' 'lowerMessage === "terminated" || &'
LABEL fumehood.cli.version=$VERSION
