"""The harness contract on each real CLI, through the command that operators run."""

import json

import pytest

from orchestrator.settings.bases import shipped_profiles
from tests.support import manual
from tests.support.server import Server

CHECKS_OF = {
    "images": ("image input", "refused image"),
    "plain_mentions": ("plain mentions",),
    "ignoring_instructions": ("ignored rules",),
}


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("name", shipped_profiles())
def test_base_does_what_the_manual_says(name, tmp_path):
    [refuses] = [row[-1].split() for row in manual.table("harnesses.md", "Bases") if row[0] == name]
    promised = {row[0]: "works" for row in manual.table("harnesses.md", "The contract")}
    promised |= {check: "unsupported" for feature in refuses for check in CHECKS_OF[feature]}

    done = Server(tmp_path).command("images", "check", name, "--json", timeout=1400)

    assert done.returncode == 0, done.stdout + done.stderr
    assert {finding["behaviour"]: finding["result"] for finding in json.loads(done.stdout)} == promised


@pytest.mark.slow
def test_cli_that_cannot_start_is_reported_with_its_last_words(tmp_path):
    toml = '[bases.mute]\nextends = "goose"\ncommand = ["sh", "-c", "echo no such flag >&2; exit 3"]'
    done = Server(tmp_path, toml=toml).command("images", "check", "mute")
    assert done.returncode == 1
    assert "broken" in done.stdout and "no such flag" in done.stdout


def test_unknown_base_lists_the_known_ones(tmp_path):
    done = Server(tmp_path).command("images", "check", "gose")
    assert done.returncode == 1 and "goose" in done.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_contract_notices_a_profile_that_drops_things(tmp_path):
    toml = """
        [bases.sloppy]
        extends = "goose"
        default_model = "scripted"  # goose drops the images of a model that it does not know.
        skills_dir = "elsewhere"
        unsupported = ["stdio_mcp"]
        files.".config/goose/.goosehints" = ""
    """
    done = Server(tmp_path, toml=toml).command("images", "check", "sloppy", "--json", timeout=800)
    assert done.returncode == 1
    assert {each["behaviour"]: each["result"] for each in json.loads(done.stdout) if each["result"] != "works"} == {
        "system prompt": "broken",
        "changed prompt": "broken",
        "skill": "broken",
        "ignored rules": "broken",
        "image input": "broken",
        "refused image": "broken",
        "stdio MCP": "unsupported",
    }


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_contract_notices_a_profile_that_lets_things_in(tmp_path):
    toml = """
        [bases.lax]
        extends = "hermes"
        refusal_pattern = "nothing"
        without_instructions.args = []
        without_shell.args = []
    """
    done = Server(tmp_path, toml=toml).command("images", "check", "lax", "--json", timeout=800)
    broken = {each["behaviour"] for each in json.loads(done.stdout) if each["result"] != "works"}
    assert broken == {"refused call", "disabled tool", "ignored rules", "planted, no shell"}
