import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import docker
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def job(tmp_path):
    """Runs the job on one base. Returns its exit status and output, having checked that it left nothing."""
    stand_in = tmp_path / "uhp-conformance"
    stand_in.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tests.conformance.stand_in_suite "$@"\n')
    stand_in.chmod(0o755)

    def run(expects, *pytest_arguments):
        options = ["--bases", "claude-code", "--suite", stand_in, "--reports", tmp_path, "--", *pytest_arguments]
        with (
            closing(docker.from_env()) as engine,
            subprocess.Popen(
                [sys.executable, "-m", "tests.conformance.dind", *options],
                cwd=ROOT,
                env=os.environ | {"STAND_IN_EXPECTS": expects, "PYTHONPATH": str(tmp_path)},
                stdout=subprocess.PIPE,
                text=True,
            ) as process,
        ):
            ours = {"all": True, "filters": {"label": f"fumehood.conformance={process.pid}"}}
            output, mounts = "", []
            try:
                for line in process.stdout:
                    output += line
                    if line.startswith("Running the protocol tests"):
                        [inner] = engine.containers.list(**ours)
                        mounts = inner.attrs["Mounts"]
                        assert b"fumehood-" in inner.exec_run(["docker", "ps"]).output  # The sandboxes are inside.
                process.wait()
            finally:
                process.terminate()
                print(output)
            assert mounts
            assert not engine.containers.list(**ours)
            assert not {mount.get("Name") for mount in mounts} & {volume.name for volume in engine.volumes.list()}
            assert not any(Path(mount["Source"]).exists() for mount in mounts if mount["Type"] == "bind")
        return process.returncode, output

    return run


def counts(path):
    suite = next(ElementTree.parse(path).iter("testsuite"))
    return int(suite.get("tests")), int(suite.get("failures")) + int(suite.get("errors", 0))


def test_the_job_passes(job, tmp_path):
    status, _ = job("42", "-m", "not slow")
    assert status == 0
    assert json.loads((tmp_path / "conformance-claude-code.json").read_text())["checks"][0]["outcome"] == "pass"
    assert counts(tmp_path / "conformance-claude-code.xml") == (1, 0)
    ran, failed = counts(tmp_path / "protocol-claude-code.xml")
    assert ran > 50
    assert not failed


def test_the_job_fails_when_checks_are_broken(job, tmp_path):
    (tmp_path / "sabotage.py").write_text("def pytest_runtest_call():\n    raise AssertionError('on purpose')\n")
    status, output = job("43", "-p", "sabotage", "-x")
    assert status == 1
    assert "failed T-01" in output
    assert "failed tests/protocol" in output
    assert counts(tmp_path / "conformance-claude-code.xml") == (1, 1)
    assert counts(tmp_path / "protocol-claude-code.xml") == (1, 1)
