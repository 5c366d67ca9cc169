"""What every table of the settings file has in common."""

from typing import Annotated, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

Size = Annotated[ByteSize, Field(gt=0)]
Wire = Literal["anthropic", "responses", "chat", "gemini"]


class Section(BaseModel):
    # A misspelt key must stop the start: ignoring it could leave a looser policy than the operator wrote.
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, hide_input_in_errors=True)
