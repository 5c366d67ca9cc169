"""One job on each CLI, alone and behind the gateway. What the provider receives differs only as the manual says."""

import re
from fnmatch import fnmatchcase
from itertools import groupby

import pytest

from orchestrator.settings.bases import shipped_profiles
from tests.harnesses.alone import run_alone
from tests.support import manual

QUICK = ("claude-code", "codex")
# Each base on its default model, and the models for which a CLI writes another kind of request.
CASES = [
    *(pytest.param(name, None, marks=() if name in QUICK else pytest.mark.slow) for name in shipped_profiles()),
    pytest.param("claude-code", "claude-opus-5-6", marks=pytest.mark.slow),
    pytest.param("claude-code", "claude-haiku-4-5", marks=pytest.mark.slow),
    pytest.param("codex", "gpt-5.5", marks=pytest.mark.slow),
]
JOB = ("think A command will tell.\nsay Looking.\nrun echo found", "say That was all.")
# What differs between any two runs: ids, signatures, times, and the numbers of processes.
VOLATILE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,}[\w+/]*"
    r"|\d{4}-\d\d-\d\d([T ][\d:.]+)?|(Wall time|PGID|Chunk ID):? [\w.]+|\b\d{13}\b"
)


def facts(request):
    """Each thing that a request says, by the name that the manual has for its place."""
    found = {"path": [request.path], "query": [request.query]}
    for name, value in request.headers.items():
        if name == "anthropic-beta":
            found |= {f"beta {beta.strip()}": [True] for beta in value.split(",")}
        else:
            found[f"header {name}"] = [VOLATILE.sub("*", value)]

    def walk(place, value):
        if isinstance(value, dict) and value:
            for key, item in value.items():
                walk(f"{place}.{key}" if place else key, item)
        elif isinstance(value, list) and value:
            for item in value:
                walk(place, item)
        else:
            found.setdefault(f"field {place}", []).append(VOLATILE.sub("*", value) if isinstance(value, str) else value)

    walk("", request.body)
    return found


def _history_length(request):
    return next(len(request.body[key]) for key in ("messages", "input", "contents") if key in request.body)


def differences(alone, relayed):
    """From place and change, to an example of the two sides."""
    found = {(f"request {each.path}", "removed"): None for each in alone if each.body is None}
    calls = [each for each in alone if each.body is not None]
    # Of the attempts at one call, the last is the one that the provider took.
    relayed = [list(attempts)[-1] for _, attempts in groupby(relayed, _history_length)]
    assert len(calls) == len(relayed), "the CLI made more calls on one side"
    for ours, theirs in zip(map(facts, calls), map(facts, relayed), strict=True):
        for place in ours.keys() | theirs.keys():
            if ours.get(place) != theirs.get(place):
                change = "added" if place not in ours else "removed" if place not in theirs else "changed"
                found[place, change] = ours.get(place), theirs.get(place)
    return found


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("name", "model"), CASES)
def test_the_gateway_changes_only_what_the_manual_lists(name, model, server, provider, tmp_path_factory):
    before = len(provider.requests)
    with server.client() as client:
        first = client.run(JOB[0], harness=client.ready_made(name), model=model)
        client.run(JOB[1], after=first, model=model)
    relayed = provider.requests[before:]
    alone = run_alone(name, first["model"], JOB, tmp_path_factory.mktemp("alone"))
    assert len(alone) >= 3 and first["output"][-1]["content"][0]["text"].count("found")

    found = differences(alone, relayed)
    unlisted = dict(found)
    for bases, places, changes, _ in manual.table("differences.md", "Differences"):
        if {"any", name, shipped_profiles()[name].wire}.isdisjoint(bases.split(", ")):
            continue
        covered = [
            (place, change)
            for place, change in found
            if change in changes.split(", ") and any(fnmatchcase(place, each) for each in places.split(", "))
        ]
        assert covered or bases == "any", f"the manual lists a difference that is gone: {places}"
        unlisted = {key: sides for key, sides in unlisted.items() if key not in covered}
    assert not unlisted
