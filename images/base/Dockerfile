ARG FROM_IMAGE=debian:bookworm-slim
FROM $FROM_IMAGE

COPY with-build-ca /usr/local/bin/
COPY build-ca.crt /usr/local/share/fumehood/
# Inherited, so the RUN steps of every image on top of this one trust the build's CA too. Sandboxes do not.
SHELL ["with-build-ca", "/bin/sh", "-ec"]

# Without EXTERNALLY-MANAGED, a plain `pip install` in a sandbox goes to the home folder instead of being refused.
RUN apt-get update; \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bzip2 ca-certificates curl file g++ gcc git git-lfs jq libc6-dev libnss-myhostname make patch pkg-config \
        poppler-utils procps python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils zip; \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/* /usr/lib/python3*/EXTERNALLY-MANAGED; \
    groupadd --gid 1000 agent; \
    useradd --uid 1000 --gid 1000 --shell /bin/bash --home-dir /home/agent agent; \
    install -d -o agent -g agent /home/agent /workspace

# Debian 12's Node is too old for the CLIs, so Node comes from conda-forge.
COPY install_conda_package.py /usr/local/share/fumehood/
RUN pip install --no-cache-dir --only-binary :all: --target /tmp/pip py-rattler==0.30.0 uv==0.14.0; \
    install /tmp/pip/bin/uv /tmp/pip/bin/uvx /usr/local/bin/; \
    HOME=/tmp PYTHONPATH=/tmp/pip python3 /usr/local/share/fumehood/install_conda_package.py nodejs==24.16.0 /opt/node; \
    ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin/; \
    printf 'prefix=/usr/local\nupdate-notifier=false\n' > /opt/node/lib/node_modules/npm/npmrc; \
    npm install --global --cache /tmp/.cache pnpm@12.31.0 yarn@1.22.22; \
    rm -rf /tmp/pip /tmp/.cache /tmp/node-compile-cache /root/.npm /opt/node/share /opt/node/lib/*.a

# A login shell resets PATH, and /tmp is a sandbox's only scratch folder.
RUN echo '[ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"' > /etc/profile.d/fumehood.sh; \
    rm -r /var/tmp; \
    ln -s /tmp /var/tmp

COPY npm-unpack /usr/local/bin/
ENV LANG=C.UTF-8
