# The server. The images that sandboxes run are under images/.
ARG FROM_IMAGE=debian:bookworm-slim

FROM $FROM_IMAGE AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates media-types python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*

FROM python AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip
# A pattern may match nothing, which makes the CA bundle optional. It stays behind in this stage.
COPY images/base/with-build-ca deploy/compose/config/build-ca.cr[t] /usr/local/share/fumehood/
SHELL ["sh", "/usr/local/share/fumehood/with-build-ca", "/bin/sh", "-ec"]
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/fumehood UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
# It has the versions and hashes that the tests ran with.
COPY pyproject.toml requirements-dev.txt ./
RUN sed -n '/^uv==/,/# via/p' requirements-dev.txt > /tmp/uv.txt; \
    pip install --require-hashes --only-binary :all: --no-cache-dir --target /opt/uv -r /tmp/uv.txt; \
    uv venv --python /usr/bin/python3 /opt/fumehood
RUN uv pip install --require-hashes --only-binary :all: -r pyproject.toml --extra postgres --extra s3 --extra traces \
    --extra bedrock --extra vertex --extra azure --constraints requirements-dev.txt
COPY . .
RUN uv pip install --no-deps --require-build-hashes --preview-features build-dependency-hashes \
    --build-constraints requirements-dev.txt .

FROM python
# Not 1000, which is the sandboxes' user.
RUN groupadd --gid 10001 fumehood \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/fumehood --shell /usr/sbin/nologin fumehood \
    && install -d -m 700 -o fumehood -g fumehood /var/lib/fumehood \
    && mkdir /etc/fumehood
COPY --from=build /opt/fumehood /opt/fumehood
ENV PATH=/opt/fumehood/bin:$PATH LANG=C.UTF-8 FUMEHOOD_DATA_DIR=/var/lib/fumehood FUMEHOOD_HOST=0.0.0.0
USER 10001:10001
WORKDIR /etc/fumehood
EXPOSE 8750
ENTRYPOINT ["fumehood"]
CMD ["serve"]
