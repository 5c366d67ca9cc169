"""The lines of fumehood.toml that would allow what was denied. No I/O."""

import json
import re
from collections.abc import Container, Mapping
from itertools import count
from urllib.parse import parse_qsl

from orchestrator.gateway.interface import Grant
from orchestrator.gateway.origins.rules import OF_THE_BASE, READ, Place, Rule
from orchestrator.settings.origins import METHODS

_GIT_REQUEST = re.compile(r"(/.+?)/(?:info/refs|git-upload-pack|git-receive-pack|info/lfs/.*)")


def to_list(grant: Grant, setting: str, entry: str) -> str:
    return _table(grant, (), **{setting: [*getattr(grant.policy, setting), entry]})


def to_fetch(grant: Grant, repository: Place) -> str:
    name = _unused(repository.path.removesuffix(".git").rpartition("/")[2], grant.policy.git)
    return "" if "*" in repository.path else _table(grant, ("git", name), url=str(repository))


def to_push(grant: Grant, rule: Rule, refs: list[str]) -> str:
    return _table(grant, tuple(rule.setting.split(".")), push=list(dict.fromkeys((*rule.push, *refs))))


def to_request(grant: Grant, method: str, place: Place, query: str) -> str:
    """The narrowest kind of rule that fits. A sandbox's own * must not become a wildcard."""
    policy, names = grant.policy, [name for name, _ in parse_qsl(query, keep_blank_values=True)][:20]
    if method not in METHODS or "*" in place.path:
        return ""
    if (git := _GIT_REQUEST.fullmatch(place.path)) and not grant.rules.pushing(
        Place(place.origin, f"{git[1]}/git-receive-pack")
    ):
        return to_fetch(grant, Place(place.origin, git[1]))
    for name, api in policy.api.items():
        if rest := place.below(Place.of(api.url)):
            wanted = {"allow": [*api.allow, f"{method} {rest}"], "query": [*api.query, *names]}
            keys = {key: [*dict.fromkeys(each)] for key, each in wanted.items() if each}
            if name.startswith(OF_THE_BASE):
                return _lines(("bases", grant.base, "origins", name.removeprefix(OF_THE_BASE)), keys)
            return _table(grant, ("api", name), **keys)
    if method in READ and not names and "%2F" not in place.path and not place.path.startswith("/-/"):
        return _table(grant, ("packages", _unused(place.origin.host, policy.packages)), url=str(place.origin))
    keys = {"allow": [f"{method} {place.path}"]} | ({"query": names} if names else {})
    return _table(grant, ("api", _unused(place.origin.host, policy.api)), url=str(place.origin), **keys)


def _unused(hint: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", hint)[:40].strip("-").lower() or "rule"
    return next(each for number in count(1) if (each := name if number == 1 else f"{name}-{number}") not in taken)


def _table(grant: Grant, below: tuple[str, ...], **keys: object) -> str:
    return _lines(("egress", grant.policy_name, *below), keys)


def _lines(table: tuple[str, ...], keys: Mapping[str, object]) -> str:
    """JSON's strings and lists are TOML's too."""
    heading = ".".join(json.dumps(name) if "." in name else name for name in table)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    return "\n".join([f"[{heading}]", *lines])
