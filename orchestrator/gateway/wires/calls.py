"""Where each wire keeps its tool calls: in a reply, and with their results in a later request. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from orchestrator.gateway.documents import Json, lenient, serialise, table, tables
from orchestrator.settings.section import Wire

Place = tuple[Json, str]


@dataclass
class Call:
    """One call, as the places in the documents that hold it. Changing it changes them."""

    id: str = ""
    is_hosted: bool = False  # The provider has run it.
    heads: list[Json] = field(default_factory=list)  # Each holds its name.
    wholes: list[Place] = field(default_factory=list)  # Each holds all its arguments, or none yet.
    pieces: list[Place] = field(default_factory=list)

    @property
    def name(self) -> str:
        head = self.heads[-1] if self.heads else {}
        return str(head.get("name") or str(head.get("type", "")).removesuffix("_call"))

    @property
    def namespace(self) -> str:
        return str(self.heads[-1].get("namespace") or "") if self.heads else ""

    @property
    def full_name(self) -> str:
        return self.name if self.namespace in ("", "functions") else f"{self.namespace.rstrip('_')}__{self.name}"

    @property
    def arguments(self) -> str:
        whole = _text(self.wholes[-1]) if self.wholes else ""
        return whole if whole not in ("", "{}") else "".join(map(_text, self.pieces)) or whole

    def become(self, name: str, arguments: str, namespace: str = "") -> None:
        for head in self.heads:
            kind = head.get("type")
            if str(kind).endswith("_call") and kind not in _NAMED_ITEMS:  # Such an item cannot take another name.
                head.clear()
                head.update(type="function_call", call_id=self.id, arguments="")
                self.wholes = [(each, "arguments") for each in self.heads]
            head.pop("namespace", None)
            head.update({"name": name} | ({"namespace": namespace} if namespace else {}))
        for holder, key in self.wholes:
            holder[key] = arguments if isinstance(holder.get(key), str) else lenient(arguments.encode())
        for number, (holder, key) in enumerate(self.pieces):
            holder[key] = "" if number else arguments


def _text(place: Place) -> str:
    value = place[0].get(place[1])
    return value if isinstance(value, str) else "" if value is None else serialise(value).decode()


def _block(block: Json) -> Call:
    return Call(str(block.get("id", "")), block["type"] != "tool_use", [block], [(block, "input")])


def _anthropic(documents: Iterable[Json]) -> Iterator[Call]:
    streamed: dict[str, Call] = {}
    for document in documents:
        for block in tables(document.get("content") or [document.get("content_block")]):
            if str(block.get("type")).endswith("tool_use"):
                streamed[str(document.get("index"))] = call = _block(block)
                yield call
        if "partial_json" in (delta := table(document.get("delta"))) and str(document.get("index")) in streamed:
            streamed[str(document.get("index"))].pieces.append((delta, "partial_json"))


_NAMED_ITEMS = {"function_call": "arguments", "custom_tool_call": "input"}
OWN_ITEMS = {
    *_NAMED_ITEMS,
    *(f"{tool}_call" for tool in ("apply_patch", "local_shell", "shell", "computer", "tool_search", "video_read")),
}


def _item(item: Json, call: Call | None = None) -> Call:
    call = call or Call(str(item.get("call_id") or item.get("id") or ""), item["type"] not in OWN_ITEMS)
    key = next((key for key in ("arguments", "input", "action", "operation", "code") if key in item), "arguments")
    call.heads.append(item)
    call.wholes.append((item, key))
    return call


def _responses(documents: Iterable[Json]) -> Iterator[Call]:
    """An item comes up to three times: as it opens, as it closes, and in the whole response."""
    known: dict[str, Call] = {}
    call = None
    for document in documents:
        for item in tables(table(document.get("response", document)).get("output") or [document.get("item")]):
            if str(item.get("type")).endswith("_call"):
                names = [str(name) for name in (item.get("call_id"), item.get("id")) if name]
                earlier = known.get(names[0]) if names else None
                known |= dict.fromkeys(names, call := _item(item, earlier))
                if not earlier:
                    yield call
        stem, _, step = str(document.get("type")).rpartition(".")
        if stem.endswith(("_arguments", "_call_input")) and (own := known.get(str(document.get("item_id")), call)):
            if step == "delta":
                own.pieces.append((document, "delta"))
            else:
                own.wholes.append((document, "arguments" if stem.endswith("_arguments") else "input"))
                own.heads[:0] = [document] if "name" in document else []


def _functions(message: Json) -> Iterator[tuple[Json, Json]]:
    for entry in tables(message.get("tool_calls")):
        yield entry, table(entry.get("function") or entry.get("custom"))
    if function := table(message.get("function_call")):
        yield {}, function


def _chat(documents: Iterable[Json]) -> Iterator[Call]:
    """Some servers give every call the index 0, or none. Some repeat the id and the name in each piece."""
    streamed: dict[str, Call] = {}
    for choice in (choice for document in documents for choice in tables(document.get("choices"))):
        for entry, function in _functions(table(choice.get("delta") or choice.get("message"))):
            index, id, name = str(entry.get("index")), str(entry.get("id") or ""), function.get("name")
            call = streamed.get(index)
            is_another = call and name and call.heads and (name != call.name or id != call.id or not id)
            if call is None or "message" in choice or (is_another and (id or name != call.name or _is_whole(call))):
                streamed[index] = call = Call(id)
                yield call
            call.heads += [function] if name else []
            key = "input" if "input" in function else "arguments"
            (call.wholes if isinstance(function.get(key), dict) else call.pieces).append((function, key))


def _is_whole(call: Call) -> bool:
    return bool(call.pieces) and _text(call.pieces[-1]).endswith("}") and bool(lenient(call.arguments.encode()))


def _function_calls(content: Json) -> list[Call]:
    found = filter(None, (table(part.get("functionCall")) for part in tables(content.get("parts"))))
    return [Call(str(each.get("id", "")), False, [each], [(each, "args")]) for each in found]


def _gemini(documents: Iterable[Json]) -> Iterator[Call]:
    for candidate in (each for document in documents for each in tables(document.get("candidates"))):
        yield from _function_calls(table(candidate.get("content")))


def in_reply(wire: Wire, documents: Iterable[Json]) -> list[Call]:
    """`documents` are a stream's events, or the one body of a reply that came whole."""
    read = {"anthropic": _anthropic, "responses": _responses, "chat": _chat, "gemini": _gemini}[wire]
    return list(read(documents))


Answered = tuple[Call, Json]  # With what holds its result.


def _anthropic_pairs(entries: list[Json]) -> Iterator[Answered]:
    calls = {}
    for block in (block for message in entries for block in tables(message.get("content"))):
        if block.get("type") == "tool_use":
            calls[str(block.get("id"))] = _block(block)
        elif call := calls.pop(str(block.get("tool_use_id")), None):
            yield call, block


def _responses_pairs(entries: list[Json]) -> Iterator[Answered]:
    calls = {}
    for item in entries:
        if str(item.get("type")) in OWN_ITEMS:
            calls[str(item.get("call_id"))] = _item(item)
        elif call := calls.pop(str(item.get("call_id")), None):
            yield call, item


def _chat_pairs(entries: list[Json]) -> Iterator[Answered]:
    calls: dict[str, Call] = {}
    for message in entries:
        calls |= {call.id: call for call in _chat([{"choices": [{"message": message}]}])}
        if call := calls.pop(str(message.get("tool_call_id")), None):
            yield call, message


def _gemini_pairs(entries: list[Json]) -> Iterator[Answered]:
    """Its calls need have no ids, and are then answered in order."""
    calls: list[Call] = []
    for content in entries:
        calls = _function_calls(content) or calls
        for result in filter(None, (table(part.get("functionResponse")) for part in tables(content.get("parts")))):
            if calls:
                call = calls.pop(next((at for at, each in enumerate(calls) if each.id == result.get("id")), 0))
                call.heads.insert(0, result)  # It repeats the name.
                yield call, result


def conversation(request: Json) -> list[Json]:
    return tables(request.get("messages") or request.get("input") or request.get("contents"))


def in_request(wire: Wire, request: Json) -> Iterator[Answered]:
    read = {"anthropic": _anthropic_pairs, "responses": _responses_pairs, "chat": _chat_pairs, "gemini": _gemini_pairs}
    return read[wire](conversation(request))


def failure(wire: Wire, text: str) -> Json:
    """The fields that make a result this error."""
    forms: dict[Wire, Json] = {
        "anthropic": {"content": text, "is_error": True},
        "responses": {"output": text},
        "chat": {"content": text},
        "gemini": {"response": {"error": text}},
    }
    return forms[wire]
