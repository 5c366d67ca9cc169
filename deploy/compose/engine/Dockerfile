# A Docker engine that runs in a container, for sandboxes alone.
ARG FROM_IMAGE=debian:bookworm-slim
FROM $FROM_IMAGE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates docker.io mount \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
COPY start-engine /usr/local/bin/
ENV DOCKER_HOST=unix:///run/engine/docker.sock
# An overlay cannot be built on an overlay.
VOLUME /var/lib/docker
ENTRYPOINT ["tini", "--", "sh", "/usr/local/bin/start-engine"]
