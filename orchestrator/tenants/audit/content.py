"""What an entry says beyond names and counts: bounded, and free of secret answers."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

from orchestrator.protocol.redaction import MIN_SECRET_LENGTH, REDACTED, Redactor
from orchestrator.store.site import Store

# Of each part, once a share is used up. With none, an agent could use it up and then go unseen.
LEAST_BYTES = 1024


@dataclass(frozen=True)
class Content:
    parts: Mapping[str, str]
    cut: Mapping[str, int] = field(default_factory=dict)  # How many bytes each part had that is no longer whole.

    def within(self, limit: int) -> "Content":
        parts, cut = dict(self.parts), {}
        for name, text in self.parts.items():
            if len(data := text.encode(errors="backslashreplace")) > limit:
                parts[name], cut[name] = data[:limit].decode(errors="ignore"), len(data)
        return Content(parts, cut | dict(self.cut))

    def masked(self, store: Store, sealed_answers: str | None) -> "Content":
        if not sealed_answers:
            return self
        redactor = _redactor(store.unseal(sealed_answers).values())
        parts = {name: redactor.text(text) for name, text in self.parts.items()}
        return Content(parts | {name: _masked_end(parts[name], redactor.forms) for name in self.cut}, self.cut)

    @property
    def stored(self) -> str:
        return json.dumps(self.parts, separators=(",", ":"))


def _redactor(secrets: Iterable[str]) -> Redactor:
    """For URLs too."""
    forms = []
    for secret in map(str.strip, secrets):
        data = secret.encode(errors="replace")
        forms += [secret, quote(data), quote(data, safe=""), quote(data, safe="!'()*"), quote_plus(data)]
    return Redactor(forms)


def _masked_end(text: str, forms: list[str]) -> str:
    """A cut may have gone through a secret."""
    for form in forms:
        at = max(len(text) - len(form), -1)
        while (at := text.find(form[:MIN_SECRET_LENGTH], at + 1)) >= 0:
            if form.startswith(text[at:]):
                return text[:at] + REDACTED
    return text
