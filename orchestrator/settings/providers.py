"""Model providers, and what is known of the models that they serve."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, PositiveInt, StringConstraints, model_validator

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
    wires: tuple[Wire, ...]
    base_url: Url = Field(repr=False)  # In the form that the vendor's SDK takes.
    models: tuple[Model, ...]
    api_key: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    extra_fields: tuple[str, ...] = ()
    extra_betas: tuple[str, ...] = ()

    def serves(self, wire: Wire) -> list[Model]:
        return [model for model in self.models if wire in self._wires_of(model)]

    def _wires_of(self, model: Model) -> tuple[Wire, ...]:
        if model.wires is not None:
            return model.wires
        # A provider with no Responses API that lists such a model can only be one that translates.
        is_direct = model.name in NO_TOOLS_ON_CHAT and "responses" in self.wires
        return tuple(wire for wire in self.wires if wire != "chat" or not is_direct)

    @model_validator(mode="after")
    def _wires_agree(self) -> "Provider":
        for model in self.models:
            for wire in set(model.wires or ()) - set(self.wires):
                raise ValueError(f"the model {model.name} has the wire {wire}, which its provider lacks")
        return self
