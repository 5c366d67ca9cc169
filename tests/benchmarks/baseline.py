"""The bare CLI, started for one turn in a container that is already running and has a sandbox's limits.

Its flags, variables, files and handshake come from the server's own adapter, so the two arms cannot drift apart.
"""

import json
import secrets
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import docker

from orchestrator import gateway
from orchestrator.adapters import new_adapter
from orchestrator.adapters.interface import McpServer, Prompt, Setup
from orchestrator.harnesses import shell
from orchestrator.protocol.events import TurnEnded
from orchestrator.protocol.harness import GitIdentity
from orchestrator.sandbox.docker_engine import POOL_SIZE, container_options
from orchestrator.settings.bases import shipped_profiles
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.settings.server import Settings
from sandbox_agent import layout
from tests.benchmarks.provider import GRANT
from tests.support.client import eventually

INSIDE = ["python3", "-IS", "-c", Path(__file__).with_name("inside.py").read_text()]
RELAY = [*INSIDE, "relay", str(layout.GATEWAY_PORT), "/model.sock"]
DELTA_MARKS = {"claude-code": b'"text_delta"', "codex": b'"item/agentMessage/delta"'}


def timed_shell(container, command):
    code, output = container.exec_run([*INSIDE, "time", command])
    assert code == 0, output
    return float(output)


def ready_made_setup(profile, model):
    """That of a base's ready-made harness. The differential test fails if a server's leads to other requests."""
    providers = Settings.model_construct().all_providers().values()
    declared = {each.name: each for provider in providers for each in provider.serves(profile.wire)}
    ask = McpServer(gateway.ASK_SERVER, "http", gateway.mcp_url(gateway.ASK_SERVER))
    servers = () if "remote_mcp" in profile.unsupported else (ask,)
    return Setup(model, tuple(declared), declared=declared, mcp_servers=servers, env=shell.variables(GRANT))


def with_shell_files(launch):
    files = {path: content.decode() for path, (content, _) in shell.files(GRANT, GitIdentity()).items()}
    return replace(launch, files=files | dict(launch.files))


def start_container(engine, image, command, binds):
    options = container_options(SandboxSettings())
    options["nano_cpus"] = min(options["nano_cpus"], engine.info()["NCPU"] * 10**9)
    created = engine.api.create_container(
        image,
        entrypoint=command,
        user=f"{layout.UID}:{layout.UID}",
        hostname=layout.HOSTNAME,
        environment={"HOME": layout.HOME},
        use_config_proxy=False,
        host_config=engine.api.create_host_config(**options, binds=binds),
    )
    container = engine.containers.prepare_model(created)
    try:
        container.start()
    except BaseException:
        container.remove(force=True)
        raise
    return container


class Baseline:
    def __init__(self, base, provider):
        self._profile, self._mark = shipped_profiles()[base], DELTA_MARKS[base]
        self._setup = ready_made_setup(self._profile, self._profile.default_model)
        self._engine = docker.from_env(timeout=600, max_pool_size=POOL_SIZE)
        self._folder = provider.socket.with_name(f"baseline-{base}")
        self._binds = [f"{provider.socket}:/model.sock", f"{self._folder}:/host"]
        self._conversations = {}  # The last one of each copy.

    def __enter__(self):
        self._folder.mkdir()
        self._folder.chmod(0o777)
        self.container = start_container(self._engine, self._profile.image, RELAY, self._binds)
        self.container.exec_run([*INSIDE, "launcher", "/host/launcher.sock"], detach=True)
        eventually((self._folder / "launcher.sock").exists)
        return self

    def __exit__(self, *_):
        self.container.remove(force=True)

    def container_start(self):
        start = time.perf_counter()
        container = start_container(self._engine, self._profile.image, ["sleep", "60"], self._binds)
        seconds = time.perf_counter() - start
        container.remove(force=True)
        return seconds

    def run(self, prompt, *, resume=False, copies=1):
        """The slowest copy's times. Each copy keeps its home folder, so only a first run pays for making it."""
        with ThreadPoolExecutor(copies) as threads:
            results = list(threads.map(lambda copy: self._run(prompt, resume, copy), range(copies)))
        return max(results, key=lambda result: result["end"])

    def run_cold(self, prompt, copies):
        """Seconds until that many containers have each been started, and have run the CLI for a turn."""
        containers = []

        def run(copy):
            command = [*INSIDE, "both", str(layout.GATEWAY_PORT), "/model.sock", f"/host/{copy}.sock"]
            containers.append(start_container(self._engine, self._profile.image, command, self._binds))
            eventually((self._folder / f"{copy}.sock").exists, 300)
            self._run(prompt, False, copy, launcher=copy)

        start = time.perf_counter()
        with ThreadPoolExecutor(copies) as threads:
            try:
                list(threads.map(run, (secrets.token_hex(4) for _ in range(copies))))
                return time.perf_counter() - start
            finally:
                threads.shutdown()
                for container in containers:
                    container.remove(force=True)

    def _run(self, prompt, resume, copy, launcher="launcher"):
        profile, adapter = self._profile, new_adapter(self._profile)
        launch = with_shell_files(adapter.launch(profile, self._setup, resume=resume))
        # What an adapter runs ahead of the CLI writes more of its files. That is the server's cost, not the CLI's.
        argv = launch.argv[launch.argv.index(profile.command[0]) :] if copy in self._conversations else launch.argv
        plan = {
            "remove": [] if resume else [f"{layout.HOME}/{path}" for path in profile.saved],
            "files": launch.files,
            "argv": shell.cli_command(argv, has_shell=True),
            "env": {"HOME": layout.HOME, **launch.env},
        }
        opening = adapter.open(profile, self._setup, self._conversations[copy] if resume else None)
        first = [*launch.send, *opening.send, *adapter.prompt(Prompt(prompt, self._setup.model)).send]
        with socket.socket(socket.AF_UNIX) as cli, cli.makefile("rb") as lines:

            def send(messages):
                text = "".join(json.dumps(message) + "\n" for message in messages)
                cli.sendall(text.replace(layout.HOME, f"{layout.HOME}/{copy}").encode())

            cli.connect(str(self._folder / f"{launcher}.sock"))
            send([plan])
            assert lines.readline() == b"starting\n"
            start, texts, ended = time.perf_counter(), [], None
            send(first)
            for line in lines:
                if self._mark in line:  # As in the server's arm, a delta is recognised without being parsed.
                    texts.append(time.perf_counter() - start)
                elif not ended:
                    step = adapter.receive(json.loads(line))
                    send(step.send)
                    if ended := [event for event in step.events if isinstance(event, TurnEnded)]:
                        cli.shutdown(socket.SHUT_WR)
            end = time.perf_counter() - start
        assert ended == [TurnEnded("completed")], ended
        self._conversations[copy] = adapter.conversation
        return {"first_text": texts[0], "texts": len(texts), "end": end}
