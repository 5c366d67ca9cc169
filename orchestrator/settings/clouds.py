"""Where a cloud serves its models, and which identity the gateway has there."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from orchestrator.settings.section import Section, Wire
from orchestrator.settings.web import HeaderValue, Url

# These become part of a host name or a path.
Label = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,62}$", to_lower=True)]
Dotted = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9.:-]*$")]
Text = Annotated[str, StringConstraints(min_length=1)]


def _readable(path: Path) -> Path:
    path = path.expanduser().absolute()
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read this file: {error.strerror}") from None
    return path


class Cloud(Section):
    NAME: ClassVar[str]  # Of its table, and of its install extra.
    WIRES: ClassVar[tuple[Wire, ...]]
    LIBRARY: ClassVar[str]
    SOURCES: ClassVar[tuple[str, ...]]  # Each of these settings gives an identity.
    PLACE: ClassVar[tuple[str, ...]]  # These say only where the models are.

    default_credentials: bool = False  # Whatever the vendor's library finds on this machine.

    @property
    def identity(self) -> str | None:
        """The setting that gives one."""
        return next((f"{self.NAME}.{name}" for name in self.SOURCES if getattr(self, name)), None)

    @property
    def choices(self) -> str:
        return " or ".join(f"{self.NAME}.{name}" for name in self.SOURCES)

    def anonymous(self) -> "Cloud":
        return self.model_construct(**{name: getattr(self, name) for name in self.PLACE})

    def url(self, given: str) -> str:
        """The provider's base URL, from its `base_url` if it has one."""
        raise NotImplementedError

    def _needs_library(self) -> bool:
        return self.identity is not None

    def _together(self, *names: str) -> None:
        if len({bool(getattr(self, name)) for name in names}) > 1:
            raise ValueError(f"{', '.join(names[:-1])} and {names[-1]} go together")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if len(given := [name for name in self.SOURCES if getattr(self, name)]) > 1:
            raise ValueError(f"set only one of {' and '.join(given)}")
        # Looked for, not imported: that takes time and memory, and every command reads the settings.
        if self._needs_library() and not (find_spec(self.LIBRARY.partition(".")[0]) and find_spec(self.LIBRARY)):
            raise ValueError(f"this needs the package {self.LIBRARY}: install fumehood[{self.NAME}]")
        return self


class Bedrock(Cloud):
    NAME = "bedrock"
    WIRES = ("anthropic",)
    LIBRARY = "botocore"
    SOURCES = ("access_key_id", "profile", "default_credentials")
    PLACE = ("region",)

    region: Label
    access_key_id: HeaderValue | None = None
    secret_access_key: HeaderValue | None = None
    session_token: HeaderValue | None = None
    profile: Text | None = None

    def url(self, given: str) -> str:
        domain = "amazonaws.eu" if self.region.startswith("eusc-") else "amazonaws.com"
        return given or f"https://bedrock-runtime.{self.region}.{domain}"

    def _needs_library(self) -> bool:
        return True  # It reads the stream's frames too.

    @model_validator(mode="after")
    def _whole_key(self) -> Self:
        self._together("access_key_id", "secret_access_key")
        if self.session_token and not self.access_key_id:
            raise ValueError("session_token needs access_key_id and secret_access_key")
        return self


class Vertex(Cloud):
    NAME = "vertex"
    WIRES = ("anthropic", "gemini")
    LIBRARY = "google.auth"
    SOURCES = ("credentials_file", "default_credentials")
    PLACE = ("project", "region")

    project: Dotted
    region: Label
    credentials_file: Annotated[Path, AfterValidator(_readable)] | None = None  # A service account's key.

    def url(self, given: str) -> str:
        """Without the API's version, which differs by wire."""
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        host = hosts.get(self.region, f"{self.region}-aiplatform")
        return given.removesuffix("/v1").removesuffix("/v1beta1") or f"https://{host}.googleapis.com"


class Azure(Cloud):
    NAME = "azure"
    WIRES = ("responses", "chat")
    LIBRARY = "azure.identity"
    SOURCES = ("client_secret", "default_credentials")
    PLACE = ("resource",)

    resource: Label | None = None
    tenant_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")] | None = None
    client_id: Text | None = None
    client_secret: HeaderValue | None = None
    # A national cloud has its own of both.
    authority: Annotated[Url, Field(pattern=r"^https://")] | None = None
    scope: Text = "https://ai.azure.com/.default"

    def url(self, given: str) -> str:
        """The portal shows a resource's endpoint without the API's path."""
        if not given and not self.resource:
            raise ValueError("set azure.resource, or base_url")
        url = given or f"https://{self.resource}.openai.azure.com"
        return url.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"

    @model_validator(mode="after")
    def _whole_principal(self) -> Self:
        self._together("tenant_id", "client_id", "client_secret")
        return self
