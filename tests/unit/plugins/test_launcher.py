"""The launcher as a process, on materialised files moved under a temporary folder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.plugins import materialise
from orchestrator.plugins.compose import launcher_command
from sandbox_agent import layout, mcp_launcher
from tests.unit.plugins.packages import mcp, package

PROBE = f"""#!{sys.executable}
import json, os, sys
print(json.dumps({{"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ), "input": sys.stdin.read()}}))
"""


class Sandbox:
    def __init__(self, home):
        self.home = home
        self.root = self.place(f"{layout.PLUGINS}/demo")
        self.data = self.place(f"{layout.PLUGIN_DATA}/demo")

    def place(self, path):
        return Path(path.replace(layout.HOME, str(self.home)))

    def write(self, path, content, mode=0o644):
        file = self.place(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.replace(layout.HOME.encode(), bytes(self.home)))
        file.chmod(mode)

    def launch(self, **entry):
        servers = mcp({"s": {"type": "stdio", "command": "./probe it"} | entry})
        files = {"mcp.json": servers, "probe it": PROBE, "sub/keep": "", "crlf": "#!/bin/sh\r\n", "plain": "echo hi"}
        result = materialise({}, [package(files)], f"{layout.HOME}/skills")
        for path, (content, mode) in result.items():
            self.write(path, content, mode)
        _, flags, _, entry_path = launcher_command("s")
        command = [sys.executable, flags, mcp_launcher.__file__, self.place(entry_path)]
        env = {"PATH": "/usr/bin:/bin", "A": "cli", "B": "cli", "C": "cli", "PLUGIN_ROOT": "cli"}
        return subprocess.run(command, env=env, input="ping", capture_output=True, text=True)


@pytest.fixture
def sandbox(tmp_path):
    # A placeholder in the real path shows up any second pass of expansion.
    return Sandbox(tmp_path.resolve() / "${PLUGIN_DATA}")


def test_only_the_two_placeholders_are_expanded_and_the_environment_is_layered(sandbox):
    sandbox.write(f"{layout.CONFIG}/environment.json", b'{"B": "server", "C": "server"}')
    literal = ["", "$HOME ${TOKEN} ${PLUGIN_ROOT_X}; ls"]
    run = sandbox.launch(args=["${PLUGIN_ROOT}:${PLUGIN_DATA}", *literal], env={"C": "${PLUGIN_DATA}/c"})
    seen = json.loads(run.stdout)
    assert seen["args"] == [f"{sandbox.root}:{sandbox.data}", *literal]
    assert (seen["cwd"], seen["input"]) == (str(sandbox.root), "ping")
    assert [seen["env"][name] for name in "ABC"] == ["cli", "server", f"{sandbox.data}/c"]
    assert (seen["env"]["PLUGIN_ROOT"], seen["env"]["PLUGIN_DATA"]) == (str(sandbox.root), str(sandbox.data))
    assert sandbox.data.is_dir()


def test_the_command_is_found_from_the_root_whatever_the_cwd(sandbox):
    assert json.loads(sandbox.launch(cwd="./sub").stdout)["cwd"] == f"{sandbox.root}/sub"
    assert json.loads(sandbox.launch(cwd="${PLUGIN_DATA}/new/dir").stdout)["cwd"] == f"{sandbox.data}/new/dir"


def test_a_bare_command_is_searched_for_and_ignores_no_signal(sandbox):
    ignored = sandbox.launch(command="grep", args=["SigIgn", "/proc/self/status"]).stdout.split()[1]
    sigpipe = 1 << 12
    assert not int(ignored, 16) & sigpipe


def test_a_link_out_of_its_folder_is_refused(sandbox, tmp_path):
    for folder in (sandbox.root, sandbox.data):
        folder.mkdir(parents=True)
        (folder / "out").symlink_to(tmp_path)
    for entry in ({"cwd": "${PLUGIN_DATA}/out/made"}, {"cwd": "./out"}, {"command": "./out/x"}):
        run = sandbox.launch(**entry)
        assert (run.returncode, run.stdout) == (1, "")
        assert "leads outside" in run.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("command", "cause"), [("absent", "'absent': No such file"), ("./crlf", "CRLF"), ("./plain", "Exec format error")]
)
def test_a_server_that_cannot_start_gives_one_line_with_the_cause(sandbox, command, cause):
    run = sandbox.launch(command=command)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert cause in run.stderr
