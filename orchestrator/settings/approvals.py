"""What needs a person's yes. Rules only add up, so whoever gives one more can tighten and never loosen."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, StringConstraints, TypeAdapter, model_validator

from orchestrator.settings.bases import Profile
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.origins import METHODS
from orchestrator.settings.section import MIB, Section, Size
from orchestrator.settings.web import HostPattern, Url, split_authority

MAX_PATTERNS = 100  # In a rule's list, and in all the rules of a harness or a task.
LONGEST_EXPIRY = 7 * 86400


def _write(text: str) -> str:
    """Gives "METHOD URL", in which either may be `*`."""
    *method, url = text.split()
    if url.upper() in METHODS and not method:
        method, url = [url], "*"
    verb = " ".join(method).upper() or "*"
    if verb in ("*", *METHODS) and verb not in ("GET", "HEAD") and not re.match(r"[^/]*//[^/]*@", url):
        with suppress(ValueError):
            return f"{verb} {url if url == '*' else TypeAdapter(Url).validate_python(url)}"
    raise ValueError('expected "*", a method that writes, a URL or both, such as "DELETE https://api.example.com/v1/*"')


def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    host, port = split_authority(parts.netloc.rpartition("@")[2])
    return parts.scheme, host, port or (443 if parts.scheme == "https" else 80)


def _ref(text: str) -> str:
    if re.search(r"[\x00-\x20\x7f~^:?\[\\]|^/|/$", text):
        raise ValueError('expected a branch, a tag or a full ref, in which * stands for any text, such as "release/*"')
    return text


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class ApprovalRule(Section):
    """As a harness or a task gives it."""

    tools: list[_Text] = Field(default=[], max_length=MAX_PATTERNS, examples=[["Write", "mcp__tracker__close"]])
    commands: list[_Text] = Field(default=[], max_length=MAX_PATTERNS, examples=[["terraform apply"]])
    pushes: list[Annotated[_Text, AfterValidator(_ref)]] = Field(default=[], max_length=MAX_PATTERNS)
    writes: list[Annotated[_Text, AfterValidator(_write)]] = Field(default=[], max_length=MAX_PATTERNS)
    other_person: bool = Field(default=False, description="Whoever sent the task may not approve.")
    expire_seconds: int = Field(default=3600, gt=0, le=LONGEST_EXPIRY, description="Then it counts as denied.")

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        lists = {name: value for name, value in self if isinstance(value, list)}
        if not any(lists.values()):
            raise ValueError(f"a rule needs one of {', '.join(lists)}")
        return self


class OperatorRule(ApprovalRule):
    """A yes to a host widens what a sandbox can reach, so only the settings file may provide for one."""

    hosts: list[Literal["*"] | HostPattern] = Field(default=[], max_length=MAX_PATTERNS)
    bases: tuple[_Text, ...] = ()  # Those that it is for, if not all.


def _few(rules: list[ApprovalRule]) -> list[ApprovalRule]:
    if sum(len(rule.tools + rule.commands + rule.pushes + rule.writes) for rule in rules) > MAX_PATTERNS:
        raise ValueError(f"the rules may name at most {MAX_PATTERNS} tools, commands, pushes and writes together")
    return rules


ApprovalRules = Annotated[list[ApprovalRule], Field(max_length=MAX_PATTERNS), AfterValidator(_few)]


class TenantApprovalSettings(Section):
    rules: tuple[OperatorRule, ...] = ()

    def check(self, at: str, bases: Mapping[str, Profile], policies: Iterable[EgressPolicy]) -> None:
        """A mistyped name would hold nothing. Raises `ValueError`."""
        origins = {
            _origin(source.url) for policy in policies for source in (*policy.git.values(), *policy.api.values())
        }
        for number, rule in enumerate(self.rules):
            place = f"{at}.rules.{number}"
            for base in (name for name in rule.bases if name not in bases):
                raise ValueError(f"{place}.bases: there is no base {base}")
            for tool in (name for name in rule.tools if not name.lower().startswith("mcp__")):
                if not any(bases[base].tools_named(tool) for base in rule.bases or bases):
                    raise ValueError(f"{place}.tools: no base of the rule has a tool {tool}")
            for url in (write.split()[1] for write in rule.writes):
                if url != "*" and _origin(url) not in origins:
                    raise ValueError(f"{place}.writes: no git or api rule of any egress policy is for {url}")


class ApprovalSettings(TenantApprovalSettings):
    per_turn: PositiveInt = 200
    pending: PositiveInt = 20
    max_shown: Size = Field(default=MIB, validate_default=True)
    max_push: Size = Field(default=64 * MIB, validate_default=True)
    hold_seconds: PositiveFloat = 50
