FROM fumehood/base:tools
ARG VERSION=0.177.4
# The resources are for voice and for Codex's own inner sandbox; neither is used.
# `first-run` keeps what Codex would otherwise make at each start. The hard link tells which program made it.
RUN npm-unpack @openai/codex@$VERSION-linux-ARCH /opt/codex; \
    rm -r /opt/codex/vendor/*/codex-resources/*; \
    ln -s /opt/codex/vendor/*/bin/codex /usr/local/bin/; \
    mkdir -p /opt/codex/first-run/databases /root/.codex; \
    cd /opt/codex/first-run; \
    ln ../vendor/*/bin/codex .; \
    codex debug models > models.json; \
    codex app-server --disable plugins --disable apps -c analytics.enabled=false < /dev/null; \
    for database in /root/.codex/*.sqlite; do \
        python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute("PRAGMA wal_checkpoint(TRUNCATE)")' $database; \
        cp $database databases; \
    done; \
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /dev/null -subj /CN=nobody -out nobody.pem; \
    chmod -R a+rX .; \
    rm -r /root/.codex
LABEL fumehood.cli.version=$VERSION
