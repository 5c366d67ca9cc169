"""Credentials that a peer may echo. No I/O."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote


class Secrets:
    """Removes credentials from what a peer sends back."""

    # A placeholder key such as "none" is an ordinary word, and removing it from an answer would corrupt the answer.
    UNMISTAKABLE = 16

    def __init__(self, values: Iterable[str], login: str = "") -> None:
        """`login` is a password, which is unmistakable at any length where it stands in a URL."""
        secrets = {part for value in values for part in (value, value.rpartition(" ")[2]) if len(part) > 3}
        forms = {
            form.encode(errors="replace")
            for secret in secrets
            for form in (secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1])
        }
        self._forms = sorted(forms | {form.replace(b"/", rb"\/") for form in forms}, key=len, reverse=True)
        self._in_urls = {f":{form}@".encode() for form in (login, quote(login, safe="")) if login}

    def forms(self, *, all_lengths: bool) -> list[bytes]:
        return [*(form for form in self._forms if all_lengths or len(form) >= self.UNMISTAKABLE), *self._in_urls]

    def from_content(self, data: bytes) -> bytes:
        return self._remove(data, self.UNMISTAKABLE)

    def from_error(self, data: bytes) -> bytes:
        # Encoders differ in which characters they escape. Those that need no escape are spelt out first.
        plain = re.sub(
            rb"\\\\|\\u00(?!22|5[cC])([2-7][0-9a-fA-F])", lambda m: bytes([int(m[1], 16)]) if m[1] else m[0], data
        )
        return self._remove(plain, 0)

    def from_values(self, value: object, depth: int = 32) -> object:
        """Like `from_error`, but it leaves the JSON around the strings whole."""
        if isinstance(value, str):
            return self.from_error(value.encode(errors="replace")).decode(errors="replace")
        if isinstance(value, dict):
            return {key: self.from_values(item, depth - 1) for key, item in value.items()} if depth else None
        if isinstance(value, list):
            return [self.from_values(item, depth - 1) for item in value] if depth else None
        return value

    def _remove(self, data: bytes, shortest: int) -> bytes:
        for form in self._forms:
            if len(form) >= shortest:
                data = data.replace(form, b"[redacted]")
        return data
