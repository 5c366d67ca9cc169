"""Logs go to standard error: readable on a terminal, and JSON Lines anywhere else."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO, cast

import structlog


class _Outlet:
    """Standard error, or a list while lines are held back."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held: list[str] | None = None

    def write(self, text: str) -> None:
        with self._lock:
            (sys.stderr.write if self._held is None else self._held.append)(text)

    def flush(self) -> None:
        sys.stderr.flush()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps log lines out of what is printed meanwhile, and writes them afterwards."""
        lines = self._held = []
        try:
            yield
        finally:
            with self._lock:
                self._held = None
                self.write("".join(lines))
            self.flush()


_outlet = _Outlet()
held = _outlet.held


def configure() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,  # Without locals, which could hold a key.
    ]
    # Both quote their values, so text from a sandbox cannot forge a line or steer a terminal.
    readable = structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
    renderer = readable if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        [*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _outlet)),
    )
    # Libraries log URLs at lower levels, and a URL can hold a credential.
    handler = logging.StreamHandler(_outlet)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
