"""fumehood memories. The commands run in this process, which saves starting one for each."""

import json

import pytest
from typer.testing import CliRunner

from orchestrator.cli.client import app
from orchestrator.cli.terminal import Failure
from tests.store.test_erasure import planted
from tests.support.client import ok


@pytest.fixture
def fumehood(server):
    def run(*arguments, input=None):
        variables = {"FUMEHOOD_URL": server.url, "FUMEHOOD_KEY": server.key}
        done = CliRunner().invoke(app, list(map(str, arguments)), input, variables, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout.strip()

    return run


def test_a_record_from_writing_to_erasing(fumehood, client, tmp_path):
    team = planted()
    root = fumehood("memories", "create", team, "--description", "For all")
    child = fumehood("memories", "create", "Deploys", "--parent", team.upper(), "--restricted")
    path = f" {team} / deploys "
    assert f"{child}  {team}/Deploys" in fumehood("memories")

    (file := tmp_path / "plan.txt").write_text("the plan")
    text = "\ufeffWe deploy on Tuesdays\x1b[2J\r\n".encode()
    record = fumehood("memories", "remember", path, "-", "--standing", "--type", "Note", "-f", file, input=text)
    assert [each["id"] for each in ok(client.get(f"/v1/memories/{child}/prime"))["records"]] == [record]
    assert client.get(f"/v1/memories/{child}/records/{record}/content/1").text == "the plan"
    found = fumehood("memories", "recall", root, "deploying", "day")
    assert record in found and "note, standing" in found and "We deploy on Tuesdays\\x1b[2J [file plan.txt]" in found

    fumehood("memories", "revise", path, record, "We deploy on Fridays", "--no-standing")
    history = fumehood("memories", "show", path, record, "--history")
    assert (
        history.index("Tuesdays") < history.index("Version 2: note  ") < history.index("Fridays\n    [file plan.txt]")
    )
    fumehood("memories", "forget", path, record)
    assert not fumehood("memories", "records", path, "--json")
    assert "note, forgotten" in fumehood("memories", "records", path, "--forgotten")
    with pytest.raises(Failure, match=record):
        fumehood("memories", "erase", root, record, "--yes")
    assert fumehood("memories", "erase", path, record, input="y\n").endswith(f"Erased {record}.")
    assert not fumehood("memories", "records", path, "--forgotten", "--json")

    assert fumehood("memories", "update", path, "--parent", "", "--name", team, "--json")["parent_id"] is None
    with pytest.raises(Failure, match=f"Several memories.*{root}, {child}"):
        fumehood("memories", "records", team)
    for memory in (root, child):
        fumehood("memories", "delete", memory, "--yes")
    with pytest.raises(Failure, match="There is no memory"):
        fumehood("memories", "records", team)


def test_a_harness_is_given_a_memory(fumehood, client):
    team, name = planted(), planted()
    harness = client.new_harness("codex", name=name)
    root = fumehood("memories", "create", team)
    child = fumehood("memories", "create", "own", "--parent", team)
    with pytest.raises(Failure, match="memory_invalid"):
        fumehood("memories", "harness", name, "--default", team)
    granted = fumehood("memories", "grant", team, "--harness", name, "--privileges", "Read, write")
    assert granted == f"member:{harness} may read, write."
    assert "yes, and keeps each turn" in fumehood("memories", "harness", name, "--default", team)
    assert fumehood("memories", "grants", child).split()[-4:] == [f"member:{harness}", name, "read,write", root]

    response = fumehood("run", "say hello", "--harness", name, "--memory", f"{team}/own", "--json")
    assert response["metadata"]["fumehood_memory"]["observed"] == child
    assert "user: say hello assistant: hello" in fumehood("memories", "recall", team, "hello")

    with pytest.raises(Failure, match=f"still have access.*{root}"):
        fumehood("memories", "revoke", child, "--harness", name)
    fumehood("memories", "revoke", team, "--harness", name)
    assert not fumehood("memories", "harness", name, "--json")["data"]
    fumehood("memories", "delete", team, "--yes")
