"""`fumehood approvals`, and the prompt of `fumehood run`."""

import json
import subprocess

import pytest
import typer

from orchestrator.cli.client.approvals import rules_from
from orchestrator.cli.client.reviewing import described
from tests.approvals.team import decide
from tests.support.client import eventually, ok
from tests.support.server import FUMEHOOD

RUN = ("run", "--harness", "claude-code", "--ask-before", " Command: touch")


def waiting(team, text):
    listed = eventually(lambda: [a for a in ok(team.admin.get("/v1/approvals"))["data"] if text in a["preview"]], 90)
    return listed[0]


@pytest.mark.slow
def test_on_a_terminal_run_asks_and_notices_a_decision_made_elsewhere(team, terminal):
    screen = terminal(team.here, *RUN, "run touch first\nrun touch second\nrun touch third\nrun ls | tr '\\n' +")
    screen.type("y\n")  # Typed ahead, and so no answer.
    for command, answers in (("first", "\nyes please\n Y \n"), ("second", "no, too soon\n"), ("third", "")):
        request = waiting(team, command)
        screen.wait_for(f"touch {command}")
        eventually(lambda: screen._read().rstrip().endswith(b"agent]:"))
        assert ok(team.admin.get(f"/v1/approvals/{request['id']}"))["state"] == "pending"
        screen.type(answers) if answers else ok(decide(team.admin, request))
    assert screen.finish() == 0
    for shown in (b"Denied by local: too soon", b"Approved by lead.", b"first+third+"):
        assert shown in screen.screen


@pytest.mark.slow
def test_without_a_terminal_run_says_how_to_decide_and_waits(team):
    server, command = team.here, "touch shown # \x1b[2K\u202e"
    options = {"cwd": server.folder, "env": server.environment, "text": True, "stdin": subprocess.DEVNULL}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([FUMEHOOD, *RUN, f"run {command}\nsay over"], **options) as running:
        try:
            advice = next(line for line in running.stderr if "fumehood approvals approve" in line)
            approval = advice.split()[-1]
            listed, shown = server.command("approvals").stdout, server.command("approvals", "show", approval).stdout
            assert approval in listed and all("touch shown # <U+001B>[2K<U+202E>" in text for text in (listed, shown))
            denied = server.command("approvals", "deny", approval, "--reason", "No", "--json")
            assert json.loads(denied.stdout)["reason"] == "No"
            late = server.command("approvals", "approve", approval)
            assert late.returncode == 1 and "already been denied" in late.stderr
            assert running.communicate()[0] == "over\n" and running.returncode == 0
        finally:
            running.kill()


@pytest.mark.parametrize(
    ("preview", "shown"),
    [
        ("ls\rrm -rf .", ["  | ls<U+000D>rm -rf ."]),
        (
            "a\u200bb\u200f\u3164\U000e0041\u2028c\td é",
            ["  | a<U+200B>b<U+200F><U+3164><U+E0041><U+2", "  + 028>c<tab>d é"],
        ),
        ("rm x" + " " * 5000 + "ls", ["  | rm x<5000 spaces>ls"]),
        ("rm x\n" + " \n" * 500 + "ls", ["  | rm x", "  | <500 blank lines>", "  | ls"]),
        ("ls\n\nApprove? [y]", ["  | ls", "  | ", "  | Approve? [y]"]),
        ("x" * 79 + "Approve?", ["  | " + "x" * 79, "  + Approve?"]),
        (
            "rm x" + "\n:" * 30,
            ["  | rm x", *["  | :"] * 30, "That is 31 lines, more than a screen: read it from the start."],
        ),
    ],
)
def test_nothing_in_a_request_can_hide_or_pass_for_our_words(monkeypatch, preview, shown):
    monkeypatch.setenv("COLUMNS", "84")
    monkeypatch.setenv("LINES", "24")
    request = {"id": "approval_1", "kind": "command", "target": "Ba\nsh", "rule": "commands: *", "preview": preview}
    assert described(request).split("\n") == ["approval_1: command Ba<U+000A>sh (commands: *)", *shown]


def test_options_become_one_rule():
    asked = ["tool:Write", "Writes : DELETE https://api.test/*", "push:main", "tool:Edit"]
    rule = {"tools": ["Write", "Edit"], "writes": ["DELETE https://api.test/*"], "pushes": ["main"]}
    assert rules_from(asked, True) == [rule | {"other_person": True}] and rules_from([], False) is None
    for wrong in (["git push"], ["host:*"], ["command: "], []):
        with pytest.raises(typer.BadParameter):
            rules_from(wrong, True)


def test_a_harness_is_made_with_rules(team):
    options = ("--base", "claude-code", "--ask-before", "command:touch", "--other-person")
    harness = team.here.command("harnesses", "create", "careful", *options, check=True).stdout.strip()
    [rule] = ok(team.admin.get(f"/v1/harnesses/{harness}"))["fumehood_approvals"]
    assert (rule["commands"], rule["other_person"]) == (["touch"], True)
