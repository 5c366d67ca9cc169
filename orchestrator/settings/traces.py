"""Where traces go."""

from pydantic import Field

from orchestrator.settings.gateway import CaFile
from orchestrator.settings.section import Section
from orchestrator.settings.web import HeaderName, HeaderValue, Url


class TraceSettings(Section):
    endpoint: Url | None = Field(default=None, repr=False)  # Of a collector that takes OTLP over HTTP.
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    ca_file: CaFile | None = None
    service_name: str = Field(default="fumehood", min_length=1)
    content: bool = False
