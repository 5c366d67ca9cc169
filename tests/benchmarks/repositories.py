"""Clones, installs and downloads through the gateway, and a large repository's patch. No row depends on the CLI."""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import docker

from orchestrator.sandbox.docker_engine import container_options
from orchestrator.settings.sandbox import SandboxSettings
from sandbox_agent import layout
from tests.benchmarks.baseline import timed_shell
from tests.benchmarks.projects import GIB, PASSWORD, project
from tests.benchmarks.timing import settle
from tests.benchmarks.usage import peak_mib, reset_peak, resident_mib
from tests.support.client import session_of
from tests.support.forge import checkout
from tests.support.upstreams import basic

LARGE_REPOSITORY = 50_000
LOCK = "git clone -q {git} /tmp/locks; cd /tmp/locks; uv lock -q; npm install --silent --package-lock-only"
FRESH = "cd /workspace; rm -rf app ~/.cache ~/.npm"
STEPS = {
    "Clone": "cd /workspace; git clone -q {git} app",
    "uv sync --locked": "cd /workspace/app; cp /tmp/locks/uv.lock .; uv sync -q --locked",
    "npm ci": "cd /workspace/app; cp /tmp/locks/package-lock.json .; npm ci --silent",
}


def _direct(stack, made):
    """A container with a sandbox's image and limits, which has the credential and connects by itself."""
    engine, options = docker.from_env(timeout=600), container_options(SandboxSettings())
    options |= {"network_mode": "host", "nano_cpus": min(options["nano_cpus"], engine.info()["NCPU"] * 10**9)}
    trusted = dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"), "/tmp/ca.pem")
    sources = {"UV_DEFAULT_INDEX": f"{made.sources}/simple", "npm_config_registry": f"{made.sources}/npm"}
    created = engine.api.create_container(
        "fumehood/base",
        entrypoint=["sleep", "3600"],
        user=str(layout.UID),
        environment={"HOME": layout.HOME, "UV_LINK_MODE": "copy", "npm_config_audit": "false"} | trusted | sources,
        host_config=engine.api.create_host_config(**options),
    )
    stack.callback((container := engine.containers.prepare_model(created)).remove, force=True)
    container.start()
    login, origin = basic("bot", PASSWORD), made.sources.removeprefix("https:")
    logins = f"echo machine 127.0.0.1 login bot password {PASSWORD} > ~/.netrc"
    logins += f"; echo {origin}/:_auth={login.split()[1]} > ~/.npmrc"
    logins += f"; git config --global http.extraHeader 'Authorization: {login}'"
    timed_shell(container, f"echo '{made.authority.read_text()}' > /tmp/ca.pem; {logins}")
    return container


def gateway(start_server, baseline, base, rounds, add):
    with ExitStack() as stack:
        made = stack.enter_context(project(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        sources = made.sources.replace("//", f"//bot:{PASSWORD}@")
        policy = {"python_index": f"{sources}/simple", "npm_registry": f"{sources}/npm"}
        policy["git"] = {"app": {"url": made.git, "username": "bot", "password": PASSWORD}}
        server = stack.enter_context(
            start_server(egress=json.dumps({"default": policy}), gateway__ca_file=made.authority)
        )
        client, direct = server.client(timeout=600), _direct(stack, made)
        last = client.run("say hello", harness=client.ready_made(base))

        def through_gateway(script):
            timed = f"start=$(date +%s%N); set -e; {script}; echo $(($(date +%s%N) - start))"
            check = client.run("say hello", after=last, fumehood_check=timed)["metadata"]["fumehood_check"]
            assert check["status"] == "passed", check
            return int(check["output"].split()[-1]) / 1e9

        arms = (through_gateway, lambda script: timed_shell(direct, f"set -e; {script}"))
        for arm in arms:
            arm(LOCK.format(git=made.git))
        for _ in range(min(rounds, 7)):
            times = {}
            for name, script in (("", FRESH), *STEPS.items()):
                times[name] = [settle() or arm(script.format(git=made.git)) for arm in arms]
            for name in STEPS:
                add(f"Gateway: {name}", None, *times[name])
            for name in list(STEPS)[1:]:
                add(f"Gateway: clone and {name}", 1.3, *map(sum, zip(times["Clone"], times[name], strict=True)))
        arms[0](FRESH)
        settle()
        reset_peak(server.process.pid)
        before = resident_mib(server.process.pid)
        download = f"test $(curl -sS --netrc-optional {made.sources}/simple/large/file | wc -c) = {GIB}"
        add("Gateway: 1 GiB download", None, *(arm(download) for arm in arms))
        add("Gateway: memory for a 1 GiB download", 50, peak_mib(server.process.pid) - before, unit="MiB")


def diff(start_server, baseline, base, rounds, add):
    with tempfile.TemporaryDirectory() as folder, start_server() as server:
        top = checkout(Path(folder), {f"{n % 20}/{n % 500}/{n}.txt": f"{n}\n" * 50 for n in range(LARGE_REPOSITORY)})
        done = server.command(
            "run", "--harness", base, "--repo", top, "--json", "run echo more >> 7/7/7.txt", check=True
        )
        client, container = server.client(), server.container_of(response := json.loads(done.stdout))
        timed_shell(container, "git -C /workspace status")  # The first may refresh the index.
        for _ in range(min(rounds, 15)):
            settle()
            start = time.perf_counter()
            patch = client.get(f"/v1/sessions/{session_of(response)}/diff").text
            ours = time.perf_counter() - start
            assert patch.count("diff --git") == 1, patch
            add("Diff of one file among 50,000", 2, ours, timed_shell(container, "git -C /workspace status"))
