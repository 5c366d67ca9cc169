"""A policy's inspected origins as one kind of rule, and which rule covers a request. No I/O."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import Literal, NamedTuple, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from orchestrator.gateway.credentials import Secrets
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.origins import Api, GitRemote, Source
from orchestrator.settings.web import join_authority, normal_path, split_authority
from sandbox_agent.layout import HOSTNAME

WEB_PORTS = {"http": 80, "https": 443}
READ = frozenset({"GET", "HEAD"})
OF_THE_BASE = "base."  # Starts the name of an API rule that a base brings. No name in a policy can.
Kind = Literal["package", "git", "api"]
# What the relay has to do besides forwarding.
Action = Literal["read", "fetch", "push", "lfs_batch", "lfs_link", "call"]

# An escaped slash is one segment to some servers and two to others, so no wildcard covers it.
_SEGMENT = r"(?:[^/%]|%(?!2F))"
_ANYTHING = rf"(?:/|{_SEGMENT})*"
_PROJECT = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
# A registry's accounts, tokens and search are under /-/ and /_, where no package's name can lead.
_NPM_PATH = rf"/(?P<name>(?:(?:@|%40){_PROJECT}(?:/|%2F)_?)?{_PROJECT})(?:/{_ANYTHING})?"
_NPM_PATH += rf"|/-/npm/v1/(?:keys|attestations/(?:{_SEGMENT}|%2F|/)+)"  # For tools that verify signatures.
_INDEXES = {"python_index": "pypi", "npm_registry": "npm"}
_GIT_PATHS: tuple[tuple[Action, frozenset[str], str, str], ...] = (
    ("fetch", READ, "/info/refs", "service=git-upload-pack"),
    ("fetch", frozenset({"POST"}), "/git-upload-pack", ""),
    # Git's static protocol, and the list of LFS locks.
    ("fetch", READ, r"/HEAD|/info/refs|/objects/(?:info/packs|info/(?:http-)?alternates)|/info/lfs/locks", ""),
    ("fetch", READ, r"/objects/(?:[0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(?:pack|idx))", ""),
    ("lfs_batch", frozenset({"POST"}), "/info/lfs/objects/batch", ""),
    ("lfs_link", frozenset({"GET", "PUT", "POST"}), "/info/lfs/fumehood/(?P<link>[A-Za-z0-9_=-]+)", ""),
    # These change nothing, and without them a denied push could not be told which ref it was denied.
    ("fetch", READ, "/info/refs", "service=git-receive-pack"),
    ("fetch", frozenset({"POST"}), "/info/lfs/locks/verify", ""),
    ("push", frozenset({"POST"}), "/git-receive-pack", ""),
)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: SplitResult) -> Self:
        """Raises `ValueError`."""
        if url.scheme not in WEB_PORTS:
            raise ValueError("not an http or https URL")
        host, port = split_authority(url.netloc.rpartition("@")[2])
        return cls(url.scheme, host, port or WEB_PORTS[url.scheme])

    @property
    def authority(self) -> str:
        return join_authority(self.host, None if self.port == WEB_PORTS[self.scheme] else self.port)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Place(NamedTuple):
    """A URL in its normal form, without a query."""

    origin: Origin
    path: str

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises `ValueError`."""
        parts = urlsplit(url)
        return cls(Origin.of(parts), normal_path(parts.path or "/"))

    def below(self, base: "Place") -> str | None:
        prefix = base.path.rstrip("/")
        is_below = self.origin == base.origin and f"{self.path}/".startswith(f"{prefix}/")
        return self.path[len(prefix) :] if is_below else None

    def joined(self, rest: str) -> "Place":
        return Place(self.origin, self.path.rstrip("/") + rest or "/")

    def __str__(self) -> str:
        return f"{self.origin}{self.path}"


@dataclass(frozen=True)
class Upstream:
    """Who answers for the URLs below `public`, and on what credential."""

    public: Place
    served_from: Place
    headers: Mapping[str, str] = field(repr=False)
    secrets: Secrets = field(repr=False)

    def outward(self, place: Place) -> Place:
        rest = place.below(self.public)
        return place if rest is None else self.served_from.joined(rest)

    def inward(self, place: Place) -> Place:
        rest = place.below(self.served_from)
        return place if rest is None else self.public.joined(rest)


@dataclass(frozen=True)
class Rule:
    kind: Kind
    setting: str  # Such as git.app.
    upstream: Upstream
    origin: Origin
    methods: frozenset[str]
    path: re.Pattern[str]
    action: Action
    exact_query: str = ""
    parameters: frozenset[str] = frozenset()
    passed_headers: frozenset[str] = frozenset()
    push: tuple[str, ...] = ()
    label: str = ""  # The operator's own words for it.


class Match(NamedTuple):
    rule: Rule
    query: str  # As it is sent.
    parts: Mapping[str, str]

    @property
    def target(self) -> str:
        """For the audit record."""
        rule = self.rule
        if rule.setting in _INDEXES:
            return f"{_INDEXES[rule.setting]}:{unquote(self.parts['name'] or 'signatures')}"
        return f"{rule.origin}{self.parts['repository']}" if rule.kind == "git" else rule.label


class Rules:
    def __init__(self, policy: EgressPolicy) -> None:
        sources = sorted(policy.packages.items(), key=lambda each: -len(urlsplit(each[1].url).path))
        # A repository's own rule comes before a wildcard that covers it too.
        remotes = sorted(policy.git.items(), key=lambda each: ("*" in each[1].url, -len(urlsplit(each[1].url).path)))
        self._rules = [
            *(rule for name, remote in remotes for rule in _git(f"git.{name}", remote)),
            *(rule for name, api in policy.api.items() for rule in _api(f"api.{name}", api)),
            *(rule for name, source in sources for rule in _packages(f"packages.{name}", source)),
        ]
        self.indexes: dict[str, Place] = {}
        for setting, url in (("python_index", policy.python_index), ("npm_registry", policy.npm_registry)):
            if url:
                self.indexes[setting] = Place.of(url)
                self._rules += _index(setting, _upstream(Source(url=url)))
        self.origins = frozenset(rule.origin for rule in self._rules)

    def match(self, method: str, place: Place, query: str = "") -> Match | None:
        for rule in self._rules:
            is_named = rule.origin == place.origin and method in rule.methods
            if is_named and (found := rule.path.fullmatch(place.path)) and (sent := _query(rule, query)) is not None:
                return Match(rule, sent, found.groupdict())
        return None

    def pushing(self, place: Place) -> list[Rule]:
        """Every rule for that repository: a push may use any one of them."""
        rules = (rule for rule in self._rules if rule.action == "push" and rule.origin == place.origin)
        return [rule for rule in rules if rule.path.fullmatch(place.path)]

    def inspects(self, host: str, port: int) -> bool:
        return any((origin.host, origin.port) == (host, port) for origin in self.origins)

    def git_origins(self) -> list[Origin]:
        return sorted({rule.origin for rule in self._rules if rule.kind == "git"})


def is_local(host: str) -> bool:
    """Whether the name means the sandbox itself to a tool in it."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == HOSTNAME or f".{host}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _query(rule: Rule, query: str) -> str | None:
    if not rule.parameters:
        return query if query == rule.exact_query else None
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=100)
    except ValueError:
        return None
    return urlencode(pairs) if all(name in rule.parameters for name, _ in pairs) else None


def _upstream(source: Source) -> Upstream:
    served = urlsplit(source.mirror or source.url)
    headers = {name: value.get_secret_value() for name, value in source.headers.items()}
    user, password = unquote(served.username or ""), unquote(served.password or "")
    if secret := source.password or source.token:
        # Forges take a token for git as a password, and most with any user name.
        user = source.username or ("x-access-token" if source.token and isinstance(source, GitRemote) else "")
        password = secret.get_secret_value()
    if source.token and not user:
        headers["authorization"] = f"Bearer {password}"
    elif user or password:
        headers["authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    secrets = Secrets([password or user, *headers.values()], login=password)
    return Upstream(Place.of(source.url), Place.of(served.geturl()), headers, secrets)


def _rule(
    kind: Kind, setting: str, upstream: Upstream, base: Place, methods: frozenset[str], rest: str, action: Action
) -> Rule:
    pattern = re.compile(f"{re.escape(base.path.rstrip('/'))}(?:{rest})")
    return Rule(kind, setting, upstream, base.origin, methods, pattern, action, label=f"{base}".rstrip("/"))


def _wildcards(path: str) -> str:
    """`*` stays within one segment, and `**` does not."""
    pieces = re.split(r"(\*+)", path)
    return "".join({0: re.escape(p), 1: f"{_SEGMENT}+"}.get(p.count("*"), f"{_SEGMENT}{_ANYTHING}") for p in pieces)


def _packages(setting: str, source: Source) -> Iterator[Rule]:
    upstream = _upstream(source)
    # A mirror's pages link to the mirror.
    for base in dict.fromkeys((upstream.public, upstream.served_from)):
        yield _rule("package", setting, upstream, base, READ, f"(?:/(?!-/){_ANYTHING})?|{_NPM_PATH}", "read")


def _index(setting: str, upstream: Upstream) -> Iterator[Rule]:
    index = upstream.public
    if setting == "npm_registry":
        yield _rule("package", setting, upstream, index, READ, _NPM_PATH, "read")
        return
    pages = rf"/(?P<name>{_PROJECT})(?:/{_SEGMENT}*)?"
    yield _rule("package", setting, upstream, index, READ, pages, "read")
    if index.path.endswith("/simple"):  # Poetry reads a release's metadata from the JSON API beside it.
        site = Place(index.origin, index.path.removesuffix("simple"))
        releases = rf"/pypi/(?P<name>{_PROJECT})(?:/{_SEGMENT}+)?/json"
        yield _rule("package", setting, upstream, site, READ, releases, "read")


def _git(setting: str, remote: GitRemote) -> Iterator[Rule]:
    upstream = _upstream(remote)
    public = Place(upstream.public.origin, upstream.public.path.removesuffix(".git"))
    for suffix in (".git", ""):
        own = replace(upstream, public=public.joined(suffix)) if remote.mirror else upstream
        repository = f"(?P<repository>{_wildcards(public.path)}{re.escape(suffix)})"
        for action, methods, rest, query in _GIT_PATHS:
            path = re.compile(f"{repository}(?:{rest})")
            yield Rule("git", setting, own, public.origin, methods, path, action, query, push=remote.push)


def _api(setting: str, api: Api) -> Iterator[Rule]:
    upstream = _upstream(api)
    for method, path in map(str.split, api.allow):
        methods = READ if method == "GET" else frozenset({method})
        rule = _rule("api", setting, upstream, upstream.public, methods, _wildcards(path), "call")
        passed = frozenset(api.pass_headers)
        yield replace(
            rule, parameters=frozenset(api.query), passed_headers=passed, label=f"{method} {rule.label}{path}"
        )
