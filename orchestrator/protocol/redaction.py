"""Keeps the literal value of secret answers out of events and stored transcripts."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.protocol.assembler import Output
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone, ToolCall, ToolResult

REDACTED = "[redacted]"
# Anything shorter occurs everywhere, and hiding it would wreck the text around it.
MIN_SECRET_LENGTH = 4


class Redactor:
    def __init__(self, secrets: Iterable[str], held: dict[str, tuple[int, int]] | None = None) -> None:
        forms = {secret.strip() for secret in secrets}
        for _ in range(2):  # Transcripts hold JSON, and tool arguments are JSON inside that.
            forms |= {json.dumps(form, ensure_ascii=escape)[1:-1] for form in forms for escape in (True, False)}
        self.forms = sorted(forms, key=lambda form: (-len(form), form))
        self._pattern = re.compile("|".join(map(re.escape, self.forms))) if forms else None
        # For each open block, the start of a secret that it ends in, as (form, length): stored, so never the text.
        self.held = {} if held is None else held

    def text(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text

    def event(self, event: Output) -> list[Output]:
        if not self._pattern:
            return [event]
        match event:
            case TextDelta(kind, key, text):
                return [replace(event, text=self._hold_back(f"{kind}:{key}", text))]
            case TextDone(kind, key, None):
                return [TextDelta(kind, key, self.text(self._release(f"{kind}:{key}"))), event]
            case TextDone(kind, key, str(text)):
                self._release(f"{kind}:{key}")
                return [replace(event, text=self.text(text))]
            case ToolCall(call_id, name, arguments):
                return [ToolCall(call_id, self.text(name), self.text(arguments))]
            case ToolResult(_, output):
                return [replace(event, output=self.text(output))]
            case TextAbandoned():
                self.held.clear()
        return [event]

    def file(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Masks without changing the length, which keeps a database file readable."""
        forms = [form.encode() for form in self.forms]
        overlap = max(map(len, forms), default=1) - 1
        rest = b""
        for chunk in chunks:
            data = rest + chunk
            for form in forms:
                data = data.replace(form, (b"1" if form.isdigit() else b"*") * len(form))
            cut = max(0, len(data) - overlap)
            rest = data[cut:]
            yield data[:cut]
        yield rest

    def _hold_back(self, block: str, delta: str) -> str:
        assert self._pattern
        text = self._release(block) + delta
        matches = [match.span() for match in self._pattern.finditer(text)]
        for start in range(max(0, len(text) - len(self.forms[0]) + 1), len(text)):
            if any(begin < start < end for begin, end in matches):
                continue
            for number, form in enumerate(self.forms):
                if len(form) > len(text) - start and form.startswith(text[start:]):
                    self.held[block] = (number, len(text) - start)
                    return self.text(text[:start])
        return self.text(text)

    def _release(self, block: str) -> str:
        number, length = self.held.pop(block, (0, 0))
        return self.forms[number][:length]
