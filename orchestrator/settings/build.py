"""How images are built."""

from pathlib import Path

from pydantic import Field

from orchestrator.settings.section import Section


class BuildSettings(Section):
    from_image: str = Field("debian:bookworm-slim", min_length=1)  # Its apt must offer Python 3.11 to 3.13.
    network: str | None = None  # The Docker network of build steps. Sandboxes never have one.
    ca_bundle: Path | None = None  # PEM certificates that build steps trust, beside the system's.
