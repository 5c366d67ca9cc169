"""OpenTelemetry traces of turns. The SDK is an install extra, and is imported only if they are on."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from orchestrator.settings.server import Settings, SettingsError
from orchestrator.tenants.audit.chains import Observer


class Tracing:
    """Its `observe` is the audit's observer, and tells `others` too."""

    def __init__(self, settings: Settings, others: Observer) -> None:
        self.observe = others
        self._flush: Callable[[], None] | None = None
        if not settings.traces.endpoint:
            return
        # They are meant for other programs. The SDK would obey them, and add their headers to ours.
        for name in [name for name in os.environ if name.lstrip("_").startswith("OTEL_")]:
            del os.environ[name]
        try:
            from orchestrator.traces.export import Exporter
            from orchestrator.traces.spans import Traces
        except ImportError:
            raise SettingsError("traces.endpoint needs an extra: install fumehood[traces].") from None
        traces = Traces(settings, exporter := Exporter(settings.traces))

        def observe(tenant: str, kind: str, facts: dict[str, Any]) -> None:
            others(tenant, kind, facts)
            traces.observe(kind, facts)

        self.observe, self._flush = observe, exporter.close

    async def close(self) -> None:
        if self._flush:
            await asyncio.to_thread(self._flush)
