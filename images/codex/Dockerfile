FROM fumehood/base:tools
ARG VERSION=0.177.4
COPY keep_first_run.py /usr/local/share/fumehood/
# The resources are for voice and for Codex's own inner sandbox; neither is used.
RUN npm-unpack @openai/codex@$VERSION-linux-ARCH /opt/codex; \
    rm -r /opt/codex/vendor/*/codex-resources/*; \
    ln -s /opt/codex/vendor/*/bin/codex /usr/local/bin/; \
    python3 /usr/local/share/fumehood/keep_first_run.py /opt/codex/first-run; \
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /dev/null -subj /CN=nobody \
        -out /opt/codex/first-run/nobody.pem; \
    chmod -R a+rX /opt/codex/first-run
LABEL fumehood.cli.version=$VERSION
