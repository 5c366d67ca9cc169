"""What the audit record keeps, and where else it goes."""

from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, NonNegativeFloat, PositiveFloat, SecretStr

from orchestrator.settings.gateway import CaFile
from orchestrator.settings.section import KIB, MIB, Section, Size
from orchestrator.settings.web import HeaderName, HeaderValue, split_web_url

STDOUT = "stdout"


def _collector(place: SecretStr) -> SecretStr:
    if (text := place.get_secret_value().strip()).lower() == STDOUT:
        return SecretStr(STDOUT)
    try:
        split_web_url(text)
    except ValueError:
        raise ValueError(f'expected "{STDOUT}", or an http or https URL') from None
    return SecretStr(text)


class StreamSettings(Section):
    to: Annotated[SecretStr, AfterValidator(_collector)]  # Some collectors take their token in the URL.
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    ca_file: CaFile | None = None
    content: bool = False


class AuditSettings(Section):
    content_bytes: Size = ByteSize(256 * KIB)
    response_bytes: Size = ByteSize(64 * MIB)
    search_seconds: PositiveFloat = 2
    stream: StreamSettings | None = None


class TenantAuditSettings(Section):
    keep_content_days: NonNegativeFloat = 0
