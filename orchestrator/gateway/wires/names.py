"""Tool names that a provider would refuse, and those that are sent in their place."""

import hashlib
import json
import re
from dataclasses import dataclass, field

from orchestrator.gateway.documents import Json, serialise

_ALIAS = re.compile(rb'("(?:name|namespace)": ?)"(\w{1,51}_[0-9a-f]{12})"')


@dataclass(slots=True)
class ToolNames:
    rule: re.Pattern[str]
    _own: dict[bytes, bytes] = field(default_factory=dict)  # From an alias to the CLI's name, as JSON.

    def fit(self, holder: Json, key: str = "name") -> None:
        """An alias follows from the name alone, so it is the same in every request."""
        if not isinstance(name := holder.get(key), str) or self.rule.fullmatch(name):
            return
        plain = "tool_" * (not re.match(r"[A-Za-z]", name)) + re.sub(r"[^A-Za-z0-9]", "_", name)
        # The start names the server and the end the tool, and the model has a use for both.
        short = plain if len(plain) <= 51 else f"{plain[:20]}_{plain[-30:]}"
        holder[key] = f"{short}_{hashlib.sha256(serialise(name)).hexdigest()[:12]}"
        self._own[holder[key].encode()] = serialise(name)

    def own(self, name: str) -> str:
        return str(json.loads(own)) if (own := self._own.get(name.encode(errors="replace"))) else name

    def restore(self, reply: bytes) -> bytes:
        """Providers send a call's name in one piece. A quote inside a string is escaped, so text never matches."""
        if not self._own:
            return reply
        return _ALIAS.sub(lambda found: found[1] + self._own[found[2]] if found[2] in self._own else found[0], reply)
