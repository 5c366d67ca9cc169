"""Changes a request that its provider refused, so that it can be sent again. No I/O.

A change is kept for later calls only if the provider then accepts the request.
"""

import re
from collections.abc import Iterable

from orchestrator.gateway import history
from orchestrator.gateway.complaints import Complaint
from orchestrator.gateway.documents import Json, table
from orchestrator.gateway.history import Item
from orchestrator.gateway.interface import LeftOut
from orchestrator.gateway.wires import WIRES
from orchestrator.settings.section import Wire

MAX_MENDS = 16
MAX_SINGLE_TRIALS = 6
# Chat servers take one name for the output cap or the other.
RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# Among the fields, it stands for an effort of "none": on chat, some models take tools with no other, given or not.
NO_EFFORT = "no_effort"
_UNKNOWN = re.compile(r"not (supported|permitted)|unsupported|unknown|unrecognized|extra", re.IGNORECASE)
_ABOUT_REASONING = re.compile(r"signature|encrypted.content|thinking.? blocks?|Item .{0,20}rs_", re.IGNORECASE)


class Mender:
    def __init__(self, body: Json, wire: Wire, model: str, fields: Iterable[str], left_out: Iterable[LeftOut]) -> None:
        """`fields` and `left_out` are what earlier calls had to do without."""
        self.fields = set(fields)
        self._body = body
        self._wire = wire
        self._model = model
        self._known = [each for each in left_out if each.model == model]
        self._mends = 0
        self._media: list[Item] = []
        self._reasoning: list[Item] = []
        self._trials: list[list[Item]] | None = None

    @property
    def left_out(self) -> list[LeftOut]:
        """What this call has added. The last piece of reasoning stands for all before it."""
        return [LeftOut(item.kind, item.digest, self._model) for item in (*self._media, *self._reasoning[-1:])]

    @property
    def leaves_out(self) -> bool:
        return bool(self._known or self.left_out)

    def request(self) -> Json:
        body = history.without(self._body, self._wire, [*self._known, *self.left_out])
        for path in self.fields:
            body = _without(body, path.split("."))
        return body | {"reasoning_effort": "none"} if NO_EFFORT in self.fields else body

    def mend(self, complaint: Complaint) -> bool:
        """Whether there is anything else to try."""
        self._mends += 1
        if complaint.trouble != "request_refused" or complaint.is_overflow or self._mends > MAX_MENDS:
            return False
        request = self.request()
        named = {path for path in WIRES[self._wire].OPTIONAL if _has(request, path) and _names(complaint, path)}
        if (named := named - self.fields - {RENAMED.get(path) for path in self.fields}) == {"store"}:
            self.fields.add("store")
            return True
        # An error may echo the sandbox's own words, so `store: false` goes only if nothing else was in the way.
        self.fields.discard("store")
        if named:
            self.fields |= named - {"store"}
            return True
        if self._wire == "chat" and NO_EFFORT not in self.fields and _names(complaint, "reasoning_effort"):
            self.fields.add(NO_EFFORT)
            return True
        items = history.items(request)
        reasoning = [item for item in items if item.kind == "reasoning"]
        if reasoning and _ABOUT_REASONING.search(complaint.text):
            self._reasoning = reasoning
            return True
        if self._trials is None:
            # Providers do not say which one they mean. The newest is the likeliest.
            media = list(dict.fromkeys(item for item in items if item.kind != "reasoning"))
            self._trials = [[item] for item in media[::-1][:MAX_SINGLE_TRIALS]] + [media] * (len(media) > 1)
        self._media = self._trials.pop(0) if self._trials else []
        return bool(self._media)


def _has(body: Json, path: str) -> bool:
    *parents, name = path.split(".")
    for parent in parents:
        body = table(body.get(parent))
    return name in body


def _names(complaint: Complaint, path: str) -> bool:
    if path in RENAMED and not _UNKNOWN.search(complaint.text):
        return False  # Its value is at fault. A server might ignore the other name, and so have no cap at all.
    name = path.rpartition(".")[2]
    spellings = [re.escape(path)] if "." in path else []
    # A name that is an ordinary word counts only in quotes.
    spellings.append(rf"(?<=['\"`]){name}(?=\\?['\"`])" if name.isalpha() and name.islower() else name)
    spellings += {"reasoning.summary": ["reasoning summaries"], "temperature": [name]}.get(path, [])
    spellings += {"effort": [name], "thinkingConfig": ["thinking.?(config|level|budget)"]}.get(name, [])
    pattern = rf"(?<!\w)(?:{'|'.join(spellings)})(?!\w)|^{name}:"
    return bool(re.search(pattern, complaint.words, re.IGNORECASE) or path == complaint.param)


def _without(holder: Json, path: list[str]) -> Json:
    name, *rest = path
    if name not in holder:
        return holder
    if rest:
        return holder | {name: _without(holder[name], rest)} if isinstance(holder[name], dict) else holder
    others = {key: value for key, value in holder.items() if key != name}
    return others | {RENAMED[name]: holder[name]} if name in RENAMED else others
