# docker compose up                  Sandboxes run beside the server, on this machine's engine.
# docker compose --profile dind up   They run in an engine of their own, and the server never sees this machine's.
# See docs/operating.md.
name: fumehood

x-build: &build
  network: ${FUMEHOOD_BUILD__NETWORK:-default}
  args:
    FROM_IMAGE: ${FUMEHOOD_BUILD__FROM_IMAGE:-debian:bookworm-slim}

x-environment: &environment
  FUMEHOOD_SECRETS_DIR: /run/secrets
  FUMEHOOD_PLAIN_HTTP_BEHIND: ${FUMEHOOD_PLAIN_HTTP_BEHIND:-loopback-port}
  FUMEHOOD_BASE_PATH: ${FUMEHOOD_BASE_PATH:-}
  FUMEHOOD_BUILD__FROM_IMAGE: ${FUMEHOOD_BUILD__FROM_IMAGE:-}
  FUMEHOOD_BUILD__NETWORK: ${FUMEHOOD_BUILD__NETWORK:-}

x-fumehood: &fumehood
  image: ${COMPOSE_PROJECT_NAME}-server
  pull_policy: never # A registry's image of this name would be a stranger's.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-images: &images
  <<: *fumehood
  command: images build ${FUMEHOOD_IMAGES:-claude-code codex}

x-server: &server
  <<: *fumehood
  build: { <<: *build, context: . }
  command: serve ${FUMEHOOD_SERVE_FLAGS:-}
  ports: ["127.0.0.1:${FUMEHOOD_PORT:-8750}:8750"]
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - |
        import http.client, os, posixpath, sys
        server = http.client.HTTPConnection("127.0.0.1", 8750)
        server.request("GET", posixpath.join("/", os.environ["FUMEHOOD_BASE_PATH"], "readyz"))
        reply = server.getresponse()
        print(reply.read().decode())
        sys.exit(reply.status != 200)
    interval: 10s
    timeout: 10s
    start_period: 60s

x-on-host-engine: &on-host-engine
  profiles: ["", host] # The empty name is the active profile when none is asked for.
  environment: *environment
  group_add: ["${DOCKER_GID:-0}"]
  volumes:
    - data:/var/lib/fumehood
    - ./deploy/compose/config:/etc/fumehood:ro
    - ./deploy/compose/secrets:/run/secrets:ro
    - type: bind
      source: ${DOCKER_SOCKET:-/var/run/docker.sock}
      target: /var/run/docker.sock

x-on-own-engine: &on-own-engine
  profiles: [dind]
  environment:
    <<: *environment
    DOCKER_HOST: unix:///run/engine/docker.sock
    FUMEHOOD_BUILD__NETWORK: host # That of the engine's container.
  volumes:
    - data:/var/lib/fumehood
    - ./deploy/compose/config:/etc/fumehood:ro
    - ./deploy/compose/secrets:/run/secrets:ro
    - engine-socket:/run/engine:ro

services:
  images:
    <<: [*images, *on-host-engine]

  server:
    <<: [*server, *on-host-engine]
    depends_on:
      images: { condition: service_completed_successfully }

  engine:
    profiles: [dind]
    image: ${COMPOSE_PROJECT_NAME}-engine
    pull_policy: never
    build: { <<: *build, context: deploy/compose/engine }
    command: --group 10001 # The server's.
    cap_add: [SYS_ADMIN, NET_ADMIN]
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    cgroup: private
    networks: [builds]
    volumes:
      - engine-data:/var/lib/docker
      - engine-socket:/run/engine
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, docker, version]
      interval: 10s
      start_period: 60s

  images-dind:
    <<: [*images, *on-own-engine]
    depends_on:
      engine: { condition: service_healthy }

  server-dind:
    <<: [*server, *on-own-engine]
    depends_on:
      images-dind: { condition: service_completed_successfully }

networks:
  builds:

volumes:
  data:
  engine-data:
  engine-socket:
