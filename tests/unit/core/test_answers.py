"""Finding the JSON in an agent's words, and what a schema can and cannot make the validator do."""

import asyncio
import json
import socket

import pytest

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.limits import Limits
from orchestrator.turns import schemas
from orchestrator.turns.answers import json_in

LIMITS = Limits(schema_seconds=1)
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {"type": "boolean"}}


def violations(schema, answer, tenant="default"):
    return schemas.violations(LIMITS, tenant, {"schema": schema}, answer)


@pytest.mark.parametrize(
    "drafts",
    [
        ['{"a": "```"}'],
        ['\ufeff {"a": "```"}\n'],
        ['```json\n{"a": "```"}\n```'],
        ['Here it is:\r\n```JSON\r\n{"a": "```"}\r\n```\r\nAnything else?'],
        ['```json {"a": "```"}```'],
        ["I am done.", '{"a": "```"}'],
        ['{"a": ', '"```"}'],
    ],
)
def test_the_json_is_found(drafts):
    assert json_in(drafts) == '{"a": "```"}'


@pytest.mark.parametrize(
    "drafts",
    [
        [],
        ['It is {"a": 1}'],
        ['{"a": 1} or so'],
        ['{"a": 1}', "No, that was wrong."],
        ["```\n1\n```\nor\n```\n2\n```"],
        ['{"a": 1, "a": 2}'],
        ["NaN"],
        ['"\\ud800"'],
        ["[" * 10_000 + "]" * 10_000],
    ],
)
def test_what_is_unclear_is_not_guessed_at(drafts):
    with pytest.raises(ValueError, match=r"^is (empty|not JSON)"):
        json_in(drafts)


@pytest.mark.parametrize(
    ("schema", "answer", "paths"),
    [
        (TREE, '{"kids": [{"kids": []}, {"kids": [1]}]}', ["/kids/1/kids/0"]),
        ({"additionalProperties": {"format": "date"}}, '{"a/b": "soon", "c": "2027-01-02"}', ["/a~1b"]),
        ({"pattern": "^a$"}, '"a\\n"', [""]),
        ({"pattern": "^(a+)+$"}, json.dumps("a" * 100 + "b"), [""]),
        ({"items": {"type": "integer", "maximum": 5}}, "[1.0, 1e999]", ["/1"]),
        ({"multipleOf": 0.01}, "19.99", []),
        ({"uniqueItems": True}, json.dumps([{"n": n} for n in range(20_000)]), []),
        ({"items": False}, json.dumps(["x" * 1000] * 99), [f"/{n}" for n in range(20)]),
    ],
    ids=range(8),
)
def test_violations_name_their_place_and_are_bounded(schema, answer, paths):
    found = asyncio.run(violations(schema, answer))
    assert [each["path"] for each in found] == paths
    assert all(len(each["message"]) < 400 for each in found)


def test_a_bad_schema_is_refused_with_its_cause_and_fetches_nothing(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        for schema, cause in [
            ({"$ref": url}, url),
            ({"$schema": url}, url),
            ({"$id": url, "items": {"$ref": "other.json"}}, "other.json"),
            ({"$ref": file.as_uri()}, "cannot fetch"),
            ({"items": {"$ref": "#/$defs/gone"}}, "/$defs/gone"),
            ({"properties": {"a": {"type": "text"}}}, "/properties/a/type"),
            ({"pattern": "("}, "regex"),
            ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, "limits.schema_seconds"),
            ({"title": "x" * LIMITS.schema_bytes}, "schema_bytes"),
        ]:
            with pytest.raises(UhpError) as refused:
                asyncio.run(schemas.require_usable(LIMITS, "default", {"schema": schema}))
            assert cause in str(refused.value)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_costly_answer_is_given_up_and_holds_up_only_its_tenant():
    async def validate():
        # If the pattern merely gave up, this would pass as no match.
        costly = asyncio.create_task(violations({"not": {"pattern": "^(a|a)+\\1(?=c)"}}, json.dumps("a" * 60)))
        behind = asyncio.create_task(violations({}, "1"))
        assert await violations({}, "1", "other") == []
        assert not behind.done()
        with pytest.raises(schemas.TooCostly):
            await costly
        assert await behind == []

    asyncio.run(validate())
