ARG FROM_IMAGE=debian:bookworm-slim
FROM $FROM_IMAGE

COPY with-build-ca /usr/local/bin/
COPY build-ca.crt /usr/local/share/fumehood/
# Inherited, so the RUN steps of every image on top of this one trust the build's CA too. Sandboxes do not.
SHELL ["with-build-ca", "/bin/sh", "-ec"]

# apt checks each file against the archive's signed index. The archive drops old versions, so these cannot be pinned.
# Without EXTERNALLY-MANAGED, a plain `pip install` in a sandbox goes to the home folder instead of being refused.
RUN apt-get update; \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bzip2 ca-certificates curl e2fsprogs file g++ gcc git git-lfs jq libc6-dev libnss-myhostname make patch \
        pkg-config poppler-utils procps python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip \
        xz-utils zip; \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/* /usr/lib/python3*/EXTERNALLY-MANAGED; \
    groupadd --gid 1000 agent; \
    useradd --uid 1000 --gid 1000 --shell /bin/bash --home-dir /home/agent agent; \
    install -d -o agent -g agent /home/agent /workspace

COPY pinned.py /usr/local/bin/pinned
COPY pins /usr/local/share/fumehood/pins
# Debian 12's Node is too old for the CLIs, so Node comes from conda-forge. pnpm's script puts its native program,
# which is one of the pinned packages, in the place of a launcher. uv's record stays for `fumehood images packages`.
RUN pinned pip /tmp/uv uv==0.14.0; \
    install /tmp/uv/bin/uv /tmp/uv/bin/uvx /usr/local/bin/; \
    mv /tmp/uv/lib/python3*/site-packages/uv-*.dist-info /usr/local/share/fumehood/; \
    pinned conda /opt/node nodejs==24.16.0; \
    ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin/; \
    printf 'prefix=/usr/local\nupdate-notifier=false\n' > /opt/node/lib/node_modules/npm/npmrc; \
    pinned npm /opt/package-managers pnpm@12.31.0 yarn@1.22.22; \
    (cd /opt/package-managers/node_modules/pnpm; node install.js); \
    rm -rf /tmp/uv /tmp/node-compile-cache /root/.cache /opt/node/share /opt/node/lib/*.a

# A login shell resets PATH, and /tmp is a sandbox's only scratch folder.
RUN echo '[ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"' > /etc/profile.d/fumehood.sh; \
    rm -r /var/tmp; \
    ln -s /tmp /var/tmp

ENV LANG=C.UTF-8
