"""Keeps a lent credential out of a reply that is streamed. No I/O."""


class Mask:
    """Replaces without changing the length, so that a reply's framing still holds."""

    def __init__(self, forms: list[bytes]) -> None:
        # Masking the token also masks the header that holds it.
        self._forms = [form for form in forms if not any(other in form and other != form for other in forms)]
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Holds back only an end that could be the start of a secret."""
        data = self._held + chunk
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        cut = min((_partial_at(data, form) for form in self._forms), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held


def _partial_at(data: bytes, form: bytes) -> int:
    at = max(0, len(data) - len(form) + 1)
    while (at := data.find(form[:1], at)) >= 0:
        if form.startswith(data[at:]):
            return at
        at += 1
    return len(data)
