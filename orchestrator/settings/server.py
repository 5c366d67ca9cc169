"""The settings as a whole: `fumehood.toml`, with `FUMEHOOD_` variables over it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as SourceError

from orchestrator.settings import variables
from orchestrator.settings.approvals import ApprovalRule, ApprovalSettings
from orchestrator.settings.audit import AuditSettings
from orchestrator.settings.bases import Profile, shipped_profiles
from orchestrator.settings.build import BuildSettings
from orchestrator.settings.gateway import EgressPolicy, GatewaySettings
from orchestrator.settings.kubernetes import KubernetesSettings
from orchestrator.settings.limits import Limits
from orchestrator.settings.money import PriceSettings, price_problems
from orchestrator.settings.providers import KNOWN_MODELS, Model, Provider
from orchestrator.settings.queue import QueueSettings
from orchestrator.settings.sandbox import CapacitySettings, DockerSettings, PoolSettings, SandboxSettings
from orchestrator.settings.section import Wire
from orchestrator.settings.sign_in import SignInSettings
from orchestrator.settings.storage import StorageSettings
from orchestrator.settings.tenants import DEFAULT_POLICY, DEFAULT_TENANT, TenantSettings
from orchestrator.settings.traces import TraceSettings
from orchestrator.settings.web import HeaderValue, Url
from orchestrator.settings.webhooks import WebhookSettings

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]
VENDOR_WIRES: dict[str, tuple[Wire, ...]] = {
    "anthropic": ("anthropic",),
    "openai": ("responses", "chat"),
    "gemini": ("gemini",),
}
MIN_KEY_LENGTH = 16
DEFAULT_FILE = Path("fumehood.toml")
# What a running server takes up.
RELOADED = (
    *(f"{vendor}_{part}" for vendor in VENDOR_WIRES for part in ("api_key", "base_url", "models")),
    *("anthropic_workspace_id", "providers", "egress", "tenants", "api_key", "metrics_key", "public_url"),
    *("sign_in", "approvals", "prices", "audit", "queue", "webhooks"),
)


class SettingsError(Exception):
    """Names the key at fault, and never its value."""


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fumehood"


def _known(prefix: str) -> tuple[Model, ...]:
    return tuple(Model(name=name) for name in KNOWN_MODELS if name.startswith(prefix))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=variables.PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        str_strip_whitespace=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    data_dir: Path = Field(default_factory=_default_data_dir)
    host: str = "127.0.0.1"
    port: int = Field(default=8750, ge=0, le=65535)
    base_path: str = ""
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#]+/?$")
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http_behind: Literal["tls-proxy", "loopback-port"] | None = None
    api_key: SecretStr | None = None
    retention_days: PositiveFloat | None = None
    unstored_seconds: PositiveFloat = 3600
    reconcile_seconds: PositiveFloat = 60
    lease_seconds: PositiveFloat = 10
    scripted_pace: NonNegativeFloat = 0.02

    anthropic_api_key: HeaderValue | None = None
    anthropic_base_url: Url = "https://api.anthropic.com"
    anthropic_models: tuple[Model, ...] = _known("claude-")
    anthropic_workspace_id: HeaderValue | None = None
    openai_api_key: HeaderValue | None = None
    openai_base_url: Url = "https://api.openai.com/v1"
    openai_models: tuple[Model, ...] = _known("gpt-")
    gemini_api_key: HeaderValue | None = None
    gemini_base_url: Url = "https://generativelanguage.googleapis.com/"
    gemini_models: tuple[Model, ...] = _known("gemini-")

    providers: dict[Name, Provider] = Field(default={})
    bases: dict[Name, Profile] = Field(default={}, validate_default=True)
    egress: dict[Name, EgressPolicy] = Field(default={}, validate_default=True)
    tenants: dict[Name, TenantSettings] = Field(default={}, validate_default=True)
    sign_in: SignInSettings = SignInSettings()
    approvals: ApprovalSettings = ApprovalSettings()
    audit: AuditSettings = AuditSettings()
    prices: PriceSettings = Field(default={})
    queue: QueueSettings = QueueSettings()
    webhooks: WebhookSettings = WebhookSettings()
    traces: TraceSettings = TraceSettings()
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    capacity: CapacitySettings = CapacitySettings()
    pool: PoolSettings = PoolSettings()
    gateway: GatewaySettings = GatewaySettings()
    docker: DockerSettings = Field(default={}, validate_default=True)
    kubernetes: KubernetesSettings | None = None
    storage: StorageSettings = StorageSettings()
    build: BuildSettings = BuildSettings()
    metrics_key: HeaderValue | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        assert isinstance(env_settings, EnvSettingsSource)
        given = env_settings.env_vars.items()
        env_settings.env_vars = {key: text for key, text in given if not variables.is_of_a_service(key, text or "")}
        return env_settings, file_secret_settings, init_settings

    @property
    def link_base(self) -> str:
        """The protocol reads a relative link against the caller's base URL, which has the base path already."""
        return self.public_url.rstrip("/") + self.base_path if self.public_url else ""

    def approval_rules(self, tenant: str) -> tuple[ApprovalRule, ...]:
        """The operator's, for the site and for that tenant."""
        own = self.tenants.get(tenant)
        return (*self.approvals.rules, *(own.approvals.rules if own else ()))

    def all_providers(self) -> dict[str, Provider]:
        """The operator's own first, so that they win a model name that a vendor has too."""
        workspace = {"anthropic-workspace-id": self.anthropic_workspace_id} if self.anthropic_workspace_id else {}
        vendors = {
            name: Provider(
                wires=wires,
                base_url=getattr(self, f"{name}_base_url"),
                models=getattr(self, f"{name}_models"),
                api_key=getattr(self, f"{name}_api_key"),
                headers=workspace if name == "anthropic" else {},
            )
            for name, wires in VENDOR_WIRES.items()
        }
        return self.providers | vendors

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("base_path")
    @classmethod
    def _leading_slash_only(cls, path: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._~/-]*", path):
            raise ValueError("must be a URL path such as /uhp")
        return f"/{path.strip('/')}".rstrip("/")

    @field_validator("api_key", "metrics_key")
    @classmethod
    def _long_enough(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not re.fullmatch(rf"[!-~]{{{MIN_KEY_LENGTH},}}", key.get_secret_value()):
            raise ValueError(f"must be at least {MIN_KEY_LENGTH} ASCII characters, with no space")
        return key

    @field_validator("bases", mode="before")
    @classmethod
    def _over_shipped(cls, tables: Any) -> Any:
        """A table changes the shipped base of its name, or the one that it `extends`, or declares a new one."""
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            return tables
        shipped = {name: profile.model_dump() for name, profile in shipped_profiles().items()}
        merged = dict(shipped)
        for name, table in tables.items():
            own = dict(table)
            parent = own.pop("extends", None)
            if parent is not None and str(parent) not in shipped:
                raise ValueError(f"{name}.extends must be one of {', '.join(shipped)}")
            image = {"image": f"fumehood/{name.lower()}"} if parent is None or "build" in own else {}
            inherited = shipped.get(parent or name, {})
            for key in own.keys() & inherited.keys():
                if isinstance(own[key], dict) and isinstance(inherited[key], dict):
                    own[key] = inherited[key] | own[key]
            merged[name] = {"label": name} | inherited | image | own
        return merged

    @field_validator("egress")
    @classmethod
    def _with_default_policy(cls, policies: dict[str, EgressPolicy]) -> dict[str, EgressPolicy]:
        return {DEFAULT_POLICY: EgressPolicy()} | policies

    @field_validator("tenants")
    @classmethod
    def _with_default_tenant(cls, tenants: dict[str, TenantSettings]) -> dict[str, TenantSettings]:
        return {DEFAULT_TENANT: TenantSettings()} | tenants

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for name in self.providers.keys() & VENDOR_WIRES:
            raise ValueError(f"providers.{name}: that name is taken; set {name}_base_url and {name}_models instead")
        for table, names in (("tenants", self.tenants), ("egress", self.egress)):
            spellings: dict[str, str] = {}
            for name in names:
                if (first := spellings.setdefault(name.lower(), name)) != name:
                    raise ValueError(f"{table}.{name}: it differs from {table}.{first} only in letter case")
        providers = self.all_providers()
        for name, own in self.providers.items():
            has_key = own.api_key or any(name in tenant.provider_keys for tenant in self.tenants.values())
            if own.cloud and not (own.cloud.identity or has_key):
                raise ValueError(f"providers.{name} has no credential: set api_key, or {own.cloud.choices}")
        self.approvals.check("approvals", self.bases, self.egress.values())
        for name, tenant in self.tenants.items():
            tenant.approvals.check(f"tenants.{name}.approvals", self.bases, self.egress.values())
            for policy in set(tenant.egress) - self.egress.keys():
                raise ValueError(f"tenants.{name}.egress: there is no [egress.{policy}]")
            for provider in tenant.provider_keys.keys() - providers.keys():
                raise ValueError(f"tenants.{name}.provider_keys.{provider}: there is no such provider")
        self.sign_in.check(self.tenants, self.public_url)
        served = {name: [model.name for model in provider.models] for name, provider in providers.items()}
        for problem in price_problems(self.prices, served):
            raise ValueError(problem)
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together")
        if self.limits.turn_seconds > self.limits.max_turn_seconds:
            raise ValueError("limits.turn_seconds is above limits.max_turn_seconds")
        if self.metrics_key and self.metrics_key == self.api_key:
            raise ValueError("metrics_key must differ from api_key, or a tenant could read every tenant's metrics")
        return self


def load_settings(path: Path | None = None) -> Settings:
    """Reads `path`, or `fumehood.toml` in the current folder if there is one."""
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"Cannot read {path} as UTF-8 TOML: {error}") from None
    if problems := list(variables.unknown(Settings, os.environ)):
        raise SettingsError("\n  ".join(["Invalid settings:", *problems]))
    # BaseSettings would take other letter case as a match, and a leading underscore as an option of its own.
    for key in table.keys() - Settings.model_fields.keys():
        raise SettingsError(f"Invalid settings:\n  {key}: there is no such setting")
    for base in table["bases"].values() if isinstance(table.get("bases"), dict) else ():
        if path and isinstance(base, dict) and isinstance(base.get("build"), str):
            base["build"] = path.absolute().parent / Path(base["build"].strip()).expanduser()
    try:
        return Settings(_secrets_dir=_secrets_dir(), **table)
    except ValidationError as error:
        raise SettingsError("Invalid settings:\n" + "\n".join(map(_explain, error.errors()))) from None
    except SourceError as error:
        raise SettingsError(f"Invalid settings: {error}. Write lists and tables in variables as JSON.") from None


def _secrets_dir() -> Path | None:
    """pydantic-settings passes over a missing folder and a misnamed file, which would leave a key unset in silence."""
    if not (name := os.environ.get("FUMEHOOD_SECRETS_DIR")):
        return None
    folder = Path(name).expanduser()
    try:
        for file in folder.iterdir():
            if file.name.startswith(".") or file.is_dir():
                continue
            if file.name.lower() not in {f"fumehood_{field}" for field in Settings.model_fields}:
                raise SettingsError(
                    f"{file} is named for no setting. Name it as its variable, such as fumehood_api_key."
                )
            if not file.read_bytes().strip().isascii():
                raise SettingsError(f"{file} should be plain ASCII text, with no byte order mark.")
    except OSError as error:
        raise SettingsError(f"Cannot read {error.filename} (FUMEHOOD_SECRETS_DIR): {error.strerror}.") from None
    return folder


def _explain(problem: Any) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = "there is no such setting"
    key = ".".join(map(str, problem["loc"]))
    return f"  {key}: {message}" if key else f"  {message}"
