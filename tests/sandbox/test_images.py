import os
import re
import uuid
from contextlib import closing, suppress

import docker
import pytest
import trustme
from docker.errors import ImageNotFound

from orchestrator.sandbox import image_sources, images
from orchestrator.settings.build import BuildSettings
from tests.testbed import USUAL_IMAGES

COMMANDS = {"claude-code": "claude", "continue": "cn", "gemini-cli": "gemini", "qwen-code": "qwen"}

# Serves TLS on loopback with a private CA's certificate, and prints which clients accept it.
TLS_PROBE = """
import http.server, ssl, subprocess, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/server.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"https://127.0.0.1:{server.server_port}/"
clients = [
    ["curl", url],
    ["node", "-e", f"fetch('{url}')"],
    ["python3", "-c", f"import urllib.request; urllib.request.urlopen('{url}')"],
]
print("trusted by", [c[0] for c in clients if subprocess.run(c, capture_output=True).returncode == 0])
"""


@pytest.fixture
def client():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def options():
    given = {name: os.environ.get(f"FUMEHOOD_BUILD__{name.upper()}") for name in BuildSettings.model_fields}
    return BuildSettings(**{name: value for name, value in given.items() if value})


@pytest.fixture
def tag(client):
    tag = f"fumehood-test/{uuid.uuid4().hex}"
    yield tag
    with suppress(ImageNotFound):
        client.images.remove(tag)


@pytest.fixture
def build_own(client, options, tag, tmp_path):
    def build_own(dockerfile, progress=print):
        (tmp_path / "Dockerfile").write_bytes(dockerfile.encode())
        return images.build(client, "own", options, progress, context=tmp_path, tag=tag)

    return build_own


def run_sealed(client, image, script):
    container = client.containers.create(
        image,
        entrypoint=["bash", "-elc", script],
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        tmpfs={"/home/agent": "uid=1000", "/tmp": ""},
    )
    try:
        container.start()
        status, output = container.wait()["StatusCode"], container.logs().decode()
    finally:
        container.remove(force=True)
    assert status == 0, output
    return output


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in USUAL_IMAGES else pytest.mark.slow) for name in images.shipped()]
)
def test_cli_prints_the_version_on_its_label(client, name):
    state = images.inspect(client, name)
    assert (state.status, state.reason) == ("ready", None)
    assert re.fullmatch(r"\d+\.\d+\.\d+", state.cli_version)
    assert state.cli_version in run_sealed(client, state.tag, f"{COMMANDS.get(name, name)} --version")
    assert not client.images.get(state.tag).attrs["Config"].get("Volumes")


def test_base_has_its_tools_and_user(client):
    output = run_sealed(
        client,
        "fumehood/base",
        """for tool in python3 pip npm npx git rg curl uv uvx ps; do $tool --version > /dev/null; done
        for tool in python pnpm yarn cc g++ make git-lfs patch jq file xz; do $tool --version >/dev/null; done
        for tool in pkg-config zip unzip bzip2 pdftoppm; do command -v $tool > /dev/null; done
        python3 -m venv /tmp/venv
        id; echo $HOME; node -p 'parseInt(process.versions.node) >= 22'; stat -c %U /workspace""",
    )
    assert output.splitlines() == ["uid=1000(agent) gid=1000(agent) groups=1000(agent)", "/home/agent", "true", "agent"]


def test_agent_is_whole_and_compiled(client):
    found = run_sealed(client, "fumehood/base", "cd /opt/fumehood; find sandbox_agent -type f -readable").split()
    assert {path for path in found if path.endswith(".py")} == set(image_sources.agent_source())
    assert sum(path.endswith(".pyc") for path in found) == len(image_sources.agent_source())


def test_current_image_is_not_rebuilt(client, options):
    before, lines = images.build(client, "codex", options, print), []
    assert images.build(client, "codex", options, lines.append) == before
    assert lines == []


def test_new_agent_rebuilds_only_the_last_layer(client, options, tag, monkeypatch):
    images.build(client, "codex", options, print, tag=tag)
    changed = {**image_sources.agent_source(), "sandbox_agent/added.py": b"print('new agent')"}
    monkeypatch.setattr(image_sources, "agent_source", lambda: changed)
    state = images.inspect(client, "codex", tag)
    assert (state.status, state.reason) == ("stale", "it holds another version of the sandbox agent")

    lines = []
    assert images.build(client, "codex", options, lines.append, tag=tag).status == "ready"
    assert [line for line in lines if line.startswith("Building")] == [f"Building {tag}"]
    assert run_sealed(client, tag, "cd /opt/fumehood; python3 -ES -m sandbox_agent.added") == "new agent\n"


@pytest.mark.parametrize("changed", ["base", "codex"])
def test_changed_recipe_makes_an_image_stale(client, monkeypatch, changed):
    recipe = image_sources.recipe
    monkeypatch.setattr(image_sources, "recipe", lambda name: {} if name == changed else recipe(name))
    state = images.inspect(client, "codex")
    assert (state.status, state.reason) == ("stale", "it was built from another version of the codex image's files")


def test_missing_and_agentless_images_are_not_ready(client, tag):
    assert images.inspect(client, "own", tag).status == "missing"
    assert images.inspect(client, "own", "fumehood/base:tools").reason == "it has no sandbox agent"


def test_own_toolchain_on_top_of_ours(client, build_own):
    state = build_own("\ufeffFROM fumehood/codex:tools\r\nRUN ln -s /bin/echo /usr/local/bin/my-tool\r\n")
    assert (state.status, state.cli_version) == ("ready", images.inspect(client, "codex").cli_version)
    assert run_sealed(client, state.tag, "my-tool $(id -u) /opt/fumehood/*") == "1000 /opt/fumehood/sandbox_agent\n"


def test_image_without_python_says_so(build_own):
    with pytest.raises(images.ImageError, match="python3"):
        build_own("FROM fumehood/base:tools\nRUN rm /usr/bin/python3\n")


def test_failed_step_is_reported_with_its_last_lines(client, build_own, tag):
    with pytest.raises(images.ImageError, match="non-zero code: 3") as failure:
        build_own("FROM fumehood/base:tools\nRUN seq 100; printf '\\033[2Jno %s\\007\\n' luck; exit 3\n")
    lines = [line.strip() for line in str(failure.value).splitlines()]
    assert {"100", "no luck"} <= set(lines)
    assert "50" not in lines
    assert images.inspect(client, "own", tag).status == "missing"


@pytest.mark.slow
def test_private_ca_is_trusted_by_build_steps_only(client, build_own, tmp_path):
    authority, lines = trustme.CA(), []
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "probe.py").write_text(TLS_PROBE)
    state = build_own(
        """FROM fumehood/base:tools
        COPY ca.crt /usr/local/share/fumehood/build-ca.crt
        COPY server.pem probe.py /
        RUN chmod a+r /server.pem /probe.py; python3 /probe.py""",
        lines.append,
    )
    assert "trusted by ['curl', 'node', 'python3']" in lines
    assert run_sealed(client, state.tag, "python3 /probe.py") == "trusted by []\n"


def test_only_certificates_are_taken_from_a_bundle(tmp_path):
    authority, bundle = trustme.CA(), tmp_path / "bundle.pem"
    certificate = authority.cert_pem.bytes()
    bundle.write_bytes(b"\xef\xbb\xbf" + (certificate + authority.private_key_pem.bytes()).replace(b"\n", b"\r\n"))
    assert images._certificates(bundle) == certificate


@pytest.mark.parametrize(("content", "message"), [(None, "No such file"), (b"0\x82\x03", "no PEM certificate")])
def test_unusable_ca_bundle_is_refused(client, tmp_path, content, message):
    bundle = tmp_path / "bundle"
    if content:
        bundle.write_bytes(content)
    with pytest.raises(images.ImageError, match=message):
        images.build(client, "base", BuildSettings(ca_bundle=bundle), print)


@pytest.mark.parametrize("name", ["nonesuch", "../images/codex", ""])
def test_unknown_name_lists_the_known_ones(client, options, name):
    with pytest.raises(images.ImageError, match="These do: base, claude-code"):
        images.build(client, name, options, print)


def test_folder_without_a_dockerfile_is_refused(client, options, tmp_path):
    with pytest.raises(images.ImageError, match="Cannot read the Dockerfile"):
        images.build(client, "own", options, print, context=tmp_path)


def test_docker_down_says_what_to_do(options):
    absent = docker.DockerClient(base_url=f"unix:///tmp/{uuid.uuid4().hex}.sock", version="1.41")
    with pytest.raises(images.ImageError, match="Docker does not answer"):
        images.inspect(absent, "codex")
    with pytest.raises(images.ImageError, match="Docker does not answer"):
        images.build(absent, "codex", options, print)
