"""The black-box tests and the protocol's own suite, against a server whose sandboxes are pods."""

import json
import subprocess
import sys

import pytest

from tests.kubernetes.cluster import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

SETTINGS = {"pool__size": 2, "capacity__sandboxes": 12, "tenants__default__concurrent_tasks": 12}


def run_against(server, *command):
    target = (f"--server-url={server.url}", f"--server-key={server.key}")
    assert subprocess.run([sys.executable, "-m", *command, *target], cwd=ROOT).returncode == 0


def test_the_black_box_tests_pass(start_pod_server):
    run_against(start_pod_server(**SETTINGS), "pytest", "tests/protocol", "--base=claude-code", "-q", "--tb=short")


def test_the_protocols_suite_passes_with_no_skip(start_pod_server, tmp_path):
    """Needs the suite's command: see docs/conformance.md."""
    # At the usual pace, or the checks of streaming and cancelling would find every task already finished.
    server = start_pod_server(scripted_pace=None, **SETTINGS)
    run_against(server, "tests.conformance", "--bases=claude-code", f"--reports={tmp_path}")
    checks = json.loads((tmp_path / "conformance-claude-code.json").read_text())["checks"]
    assert len(checks) >= 52 and {check["outcome"] for check in checks} == {"pass"}
