"""Model providers, and what is known of the models that they serve."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    Field,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from orchestrator.settings.clouds import Azure, Bedrock, Cloud, Vertex
from orchestrator.settings.section import Section, Wire
from orchestrator.settings.web import HeaderName, HeaderValue, Url

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ModelName = Annotated[str, StringConstraints(min_length=1)]


def _facts(context: int, output: int, efforts: str = "", **more: Any) -> dict[str, Any]:
    return {"context_window": context, "max_output_tokens": output, "efforts": tuple(efforts.split()), **more}


# Where a model has a larger window on request, this is the one that its vendor's own CLI works with.
KNOWN_MODELS = {
    **dict.fromkeys(("claude-sonnet-4-6", "claude-opus-4-6"), _facts(200_000, 128_000, "low medium high max")),
    "claude-haiku-4-5": _facts(200_000, 64_000),
    **dict.fromkeys(
        ("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"),
        _facts(1_000_000, 128_000, "low medium high xhigh max"),
    ),
    "gpt-6.2-sol": _facts(500_000, 128_000, "low medium high xhigh max"),
    "gpt-5.5": _facts(272_000, 128_000, "none low medium high xhigh"),
    "gemini-3.8-flash": _facts(1_048_576, 65_536, "low medium high"),
    "gemini-4-hydrogen": _facts(1_048_576, 65_536, "low medium high xhigh"),
}
NO_TOOLS_ON_CHAT = {"gpt-6.2-sol"}
REFUSED_ON_CHAT = {"gpt-5.5": ("max_tokens", "reasoning_effort")}
CLOUDS = ("bedrock", "vertex", "azure")
VERTEX_WIRES: dict[str, tuple[Wire, ...]] = {"claude": ("anthropic",), "gemini": ("gemini",)}


class Model(Section):
    """A bare name stands for a table with only that."""

    name: ModelName
    id: ModelName | None = None  # The provider's name for it, if that is another.
    wires: tuple[Wire, ...] | None = None
    context_window: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    efforts: tuple[Effort, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _over_known(cls, value: Any) -> Any:
        table = {"name": value} if isinstance(value, str) else value
        return KNOWN_MODELS.get(str(table.get("name")).strip(), {}) | table if isinstance(table, dict) else table

    def nearest_effort(self, wanted: Effort) -> Effort | None:
        """Of two that are as near, the higher."""
        return min(
            self.efforts,
            key=lambda each: (abs(EFFORTS.index(each) - EFFORTS.index(wanted)), -EFFORTS.index(each)),
            default=None,
        )


class Provider(Section):
    # A cloud's table comes first, because `wires` and `base_url` follow from it.
    bedrock: Bedrock | None = None
    vertex: Vertex | None = None
    azure: Azure | None = None
    wires: tuple[Wire, ...] = Field(default=None, validate_default=True)
    base_url: Url = Field(default=None, validate_default=True, repr=False)  # In the form that the vendor's SDK takes.
    models: tuple[Model, ...]
    api_key: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    extra_fields: tuple[str, ...] = ()
    extra_betas: tuple[str, ...] = ()

    @property
    def cloud(self) -> Cloud | None:
        return self.bedrock or self.vertex or self.azure

    def serves(self, wire: Wire) -> list[Model]:
        return [model for model in self.models if wire in self.wires_of(model)]

    def wires_of(self, model: Model) -> tuple[Wire, ...]:
        if model.wires is not None:
            return model.wires
        if self.vertex and len(self.wires) > 1:
            return next((wires for word, wires in VERTEX_WIRES.items() if word in (model.id or model.name)), ())
        lacks_chat = model.name in NO_TOOLS_ON_CHAT and self._is_direct
        return tuple(wire for wire in self.wires if wire != "chat" or not lacks_chat)

    def refuses(self, model: Model, wire: Wire) -> tuple[str, ...]:
        """The fields that need no refused request to find out about."""
        return REFUSED_ON_CHAT.get(model.name, ()) if wire == "chat" and self._is_direct else ()

    @property
    def _is_direct(self) -> bool:
        """One with no Responses API that lists OpenAI's models can only be translating for them."""
        return "responses" in self.wires

    def with_key(self, key: SecretStr) -> "Provider":
        """As a tenant has it: without the operator's key or cloud identity, and the models that need the latter."""
        cloud = {self.cloud.NAME: self.cloud.anonymous()} if self.cloud else {}
        return self.model_copy(update={"api_key": key, "models": tuple(filter(self._takes_key, self.models)), **cloud})

    def _takes_key(self, model: Model) -> bool:
        return not (self.vertex and "anthropic" in self.wires_of(model))

    @field_validator("wires", "base_url", mode="wrap")
    @classmethod
    def _from_cloud(cls, value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if any(name not in info.data for name in CLOUDS):
            return value  # That table has an error of its own.
        cloud = next((info.data[name] for name in CLOUDS if info.data[name]), None)
        if cloud is None and value is None:
            raise ValueError("Field required")
        if cloud is None:
            return check(value)
        if info.field_name == "wires":
            return cloud.WIRES if value is None else check(value)
        return cloud.url("" if value is None else check(value))

    @model_validator(mode="after")
    def _wires_agree(self) -> "Provider":
        for model in self.models:
            for wire in set(model.wires or ()) - set(self.wires):
                raise ValueError(f"the model {model.name} has the wire {wire}, which its provider lacks")
        return self

    @model_validator(mode="after")
    def _cloud_agrees(self) -> "Provider":
        if not (cloud := self.cloud):
            return self
        if sum(getattr(self, name) is not None for name in CLOUDS) > 1:
            raise ValueError(f"set only one of {', '.join(CLOUDS)}")
        if self.api_key and cloud.identity:
            raise ValueError(f"set only one of api_key and {cloud.identity}")
        if not set(self.wires) <= set(cloud.WIRES):
            raise ValueError(f"the wires of {cloud.NAME} are {' and '.join(cloud.WIRES)}")
        for model in self.models:
            if not self.wires_of(model):
                raise ValueError(f"set the wires of the model {model.name}: {' or '.join(self.wires)}")
            if self.api_key and not self._takes_key(model):
                raise ValueError(f"{cloud.NAME} takes no api_key for {model.name}: set {cloud.choices}")
            if self.bedrock and not model.id and not {".", ":"} & set(model.name):
                raise ValueError(f"set the id of the model {model.name} to its inference profile or ARN in Bedrock")
        return self
