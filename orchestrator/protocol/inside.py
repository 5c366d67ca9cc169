"""What a client sends in order to look inside a sandbox."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from orchestrator.protocol.parsing import from_base64

MAX_MESSAGE_BYTES = 128 * 1024  # The kernel takes no longer argument.


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Size(_Strict):
    rows: int = Field(ge=0, le=0xFFFF)
    columns: int = Field(ge=0, le=0xFFFF)


class Start(_Strict):
    type: Literal["start"]
    command: list[Annotated[str, Field(pattern=r"^[^\x00]*$")]] = []
    terminal: Size | None = None

    @model_validator(mode="after")
    def _has_something_to_run(self) -> Self:
        if not (self.command or self.terminal):
            raise ValueError("it needs a command, or a terminal for a shell")
        return self


class Resize(Size):
    type: Literal["resize"]


class FileWrite(_Strict):
    content: str | None = Field(default=None, description="Text, which is written as UTF-8.")
    content_b64: str | None = None
    executable: StrictBool | None = Field(default=None, description="By default, as the file was.")

    def data(self) -> bytes:
        """Raises `ValueError`."""
        if self.content is not None and self.content_b64 is None:
            return self.content.encode()
        if self.content is None and self.content_b64 is not None:
            return from_base64(self.content_b64)
        raise ValueError
