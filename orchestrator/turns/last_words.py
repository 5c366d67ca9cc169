"""The text of a reply that did not end naturally. No I/O.

CLIs drop such text, or add a notice of their own as if the model had said it. The gateway's copy settles both.
"""

import json

from orchestrator.gateway.wires.calls import conversation
from orchestrator.protocol.assembler import Json, Output
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone
from orchestrator.protocol.redaction import Redactor


class LastWords:
    def __init__(self, text: str) -> None:
        self._text = text
        self._squeezed = _squeezed(text)

    def admits(self, event: Output) -> bool:
        match event:
            case TextDelta("message", _, text) | TextDone("message", _, str(text)):
                return _squeezed(text) in self._squeezed
        return not isinstance(event, TextAbandoned)

    def are_kept_in(self, request: Json) -> bool:
        """Whether the CLI asks the model to go on from them, and not to start that reply again."""
        replies = [item for item in conversation(request)[-4:] if item.get("role") in ("assistant", "model")]
        return json.dumps(self._text.strip()[-40:])[1:-1] in json.dumps(replies)

    def missing(self, shown: list[str], redactor: Redactor) -> str:
        """What the turn's last messages lack of it."""
        text = redactor.text(self._text)
        whole = _squeezed(text)
        tails = (_squeezed("".join(shown[start:])) for start in range(max(len(shown) - 16, 0), len(shown)))
        seen = 0
        for tail in tails:
            if tail.endswith(whole):
                return ""
            seen = max(seen, len(tail) * whole.startswith(tail))
        for index, char in enumerate(text):
            if not seen:
                return text[index:]
            seen -= not char.isspace()
        return ""


def _squeezed(text: str) -> str:
    """CLIs trim and join text in their own ways."""
    return "".join(text.split())
