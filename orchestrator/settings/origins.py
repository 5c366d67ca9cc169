"""The rules of an egress policy for inspected origins: package sources, git remotes and HTTP APIs."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from orchestrator.settings.section import Section
from orchestrator.settings.web import HeaderName, HeaderValue, Url, normal_path

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# The gateway frames each request itself.
_FRAMING = {"host", "connection", "content-length", "transfer-encoding", "upgrade", "te", "expect", "accept-encoding"}


def _with_normal_path(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=normal_path(parts.path or "/").rstrip("/")).geturl()


def _without_wildcard(url: str) -> str:
    if "*" in urlsplit(url).path:
        raise ValueError("only a git remote's url takes a wildcard")
    return url


def _request(text: str) -> str:
    method, *rest = text.split() or [""]
    if method.upper() not in METHODS or len(rest) != 1:
        raise ValueError(f'expected a method ({", ".join(METHODS)}) and a path, such as "POST /repos/team/app/pulls"')
    return f"{method.upper()} {normal_path(rest[0])}"


def _ref_pattern(text: str) -> str:
    if not text or re.search(r"[\x00-\x20\x7f~^:?\[\\]|\.\.|//|^/|/$", text):
        raise ValueError('expected a branch or a full ref, in which * stands for any text, such as "agent/*"')
    return text if text.startswith("refs/") else f"refs/heads/{text}"


def _header(name: str) -> str:
    if name.lower() in _FRAMING:
        raise ValueError("the gateway sets this header itself")
    return name.lower()


def _passed_header(name: str) -> str:
    if name in ("authorization", "proxy-authorization", "cookie"):
        raise ValueError("a sandbox's own credentials are never passed on")
    return name


def _secret(value: SecretStr) -> SecretStr:
    if len(value) < 4:
        raise ValueError("expected at least 4 characters, so that it can be removed from replies")
    return value


RuleName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$")]
RemoteUrl = Annotated[Url, AfterValidator(_with_normal_path)]
SourceUrl = Annotated[RemoteUrl, AfterValidator(_without_wildcard)]
_Header = Annotated[HeaderName, AfterValidator(_header)]
_Secret = Annotated[HeaderValue, AfterValidator(_secret)]


class Source(Section):
    """Everything below `url` may be read. The other two kinds of rule take these keys too."""

    url: SourceUrl = Field(repr=False)  # Either URL may hold a user name and a password.
    mirror: SourceUrl | None = Field(default=None, repr=False)  # Serves `url`, and gets the credential.
    username: str = Field(default="", pattern=r"^[^:]*$")
    password: _Secret | None = None
    token: _Secret | None = None
    headers: dict[_Header, HeaderValue] = Field(default={})

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.mirror and "@" in urlsplit(self.url).netloc:
            raise ValueError("the credential goes to the mirror, so take it out of url")
        in_url = "@" in urlsplit(self.mirror or self.url).netloc
        if sum(map(bool, (in_url, self.password, self.token, "authorization" in self.headers))) > 1:
            raise ValueError("give only one of password, token, an authorization header and a login in the URL")
        if self.username and not (self.password or self.token):
            raise ValueError("username needs a password or a token")
        return self


class GitRemote(Source):
    url: RemoteUrl = Field(repr=False)
    push: tuple[Annotated[str, AfterValidator(_ref_pattern)], ...] = ()

    @model_validator(mode="after")
    def _names_repositories(self) -> Self:
        path = urlsplit(self.url).path
        if not path:
            raise ValueError("url needs a repository's path, or a pattern such as /team/*")
        if "*" in path and self.mirror:
            raise ValueError("a mirror serves one repository, so url cannot hold a wildcard")
        return self


class Api(Source):
    allow: tuple[Annotated[str, AfterValidator(_request)], ...] = Field(min_length=1)
    query: tuple[str, ...] = ()  # The parameters that a request may have.
    pass_headers: tuple[Annotated[_Header, AfterValidator(_passed_header)], ...] = ()
