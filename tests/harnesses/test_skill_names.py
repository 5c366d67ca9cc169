"""A plugin's skill answers to PLUGIN:SKILL, and to its own name."""

import pytest

from orchestrator.settings.bases import shipped_profiles
from tests.protocol.checks import plugin
from tests.support.client import text_of

PROFILES = {name: profile for name, profile in shipped_profiles().items() if "skills" not in profile.unsupported}


def skill(name):
    return f"---\nname: {name}\ndescription: Helps.\n---\nSay loaded-{name} here.\n"


@pytest.mark.parametrize(
    "base", [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in PROFILES]
)
def test_a_skill_is_loaded_by_either_name(client, base):
    package = plugin({f"skills/{name}/SKILL.md": skill(name) for name in ("tidy", "sweep")}, name="kit")
    harness = client.new_harness(base, plugins=[package])
    if base == "codex":  # It has no tool for skills: the model is given their names and files.
        assert "sweep" in text_of(client.run("find kit:", harness=harness))
        steps = "run cd ~/.codex/skills; cat kit:tidy/SKILL.md sweep/SKILL.md"
    elif PROFILES[base].skill_naming == "described":
        assert "sweep" in text_of(client.run("find kit:", harness=harness))
        steps = "use tidy\nuse sweep"
    else:
        steps = "use kit:tidy\nuse sweep"
    found = text_of(client.run(f"{steps}\nfind loaded-", harness=harness))
    assert all(word in found for word in ("loaded-tidy", "loaded-sweep")), found
