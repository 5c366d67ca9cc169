"""Turns what an agent does into a response's items and stream events. Both come from here, so they always agree."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.protocol.ids import new_id

Json = dict[str, Any]
Output = TextDelta | TextDone | TextAbandoned | ToolCall | ToolResult

MAX_OPEN_BLOCKS = 64
# A confirmed message stays open under this key until something follows it, so that files can be cited on the last.
_CONFIRMED = "confirmed"
DRAFT = "fumehood_draft"
WAIT = "fumehood_wait"
APPROVAL = "fumehood_approval_request"
STEER = "fumehood_steer"
DENIALS = "fumehood_denials"
TERMINAL = ("response.completed", "response.incomplete", "response.failed")
PIECE_CHARACTERS = 4096


def event_type(line: str) -> str:
    return line[len('{"type":"') : line.index('"', len('{"type":"'))]


def message_text(item: Json) -> str:
    return "".join(part["text"] for part in item["content"])


def steered_texts(response: Json) -> list[str]:
    """The messages that joined it while it ran."""
    items = response.get("output", ())
    return [item["text"] for item in items if item["type"] == STEER and item["status"] == "completed"]


def assistant_message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": new_id("msg"), "type": "message", "status": "completed", "role": "assistant", "content": content}


class Assembler:
    """`open_blocks` and the events so far are its whole state."""

    def __init__(self) -> None:
        self.open_blocks: dict[str, int] = {}
        self.count = 0
        self.size = 0
        self.drafts = False  # A typed answer is the only message. All that the agent says is shown as reasoning.
        self._items: list[Json] = []
        self._streamed: dict[int, list[str]] = {}
        self._lines: list[str] = []

    def replay(self, lines: Iterable[str]) -> None:
        for line in lines:
            event = json.loads(line)
            self.count += 1
            self.size += len(line)
            if event["type"] == "response.output_item.added":
                self._items.append(event["item"])
                self._streamed[event["output_index"]] = []
            elif event["type"] == "response.output_item.done":
                self._items[event["output_index"]] = event["item"]
                del self._streamed[event["output_index"]]
            elif event["type"].endswith("_text.delta"):
                self._streamed[event["output_index"]].append(event["delta"])

    @property
    def has_result(self) -> bool:
        done = (item["type"] for item in self._items if item["status"] == "completed")
        return _CONFIRMED in self.open_blocks or any(kind not in (WAIT, APPROVAL, STEER) for kind in done)

    def take(self) -> list[str]:
        """The events since the last call, as JSON."""
        lines, self._lines = self._lines, []
        return lines

    def output(self) -> list[Json]:
        return [
            _with_text(item, "".join(self._streamed[index])) if index in self._streamed else item
            for index, item in enumerate(self._items)
        ]

    def announce(self, kind: str, response: Json) -> None:
        self._emit(kind, response=response)

    def feed(self, event: Output, now: float = 0, denials: Sequence[Json] = ()) -> None:
        """A tool's call and result say when they came. A result takes those of the turn's `denials` that are new."""
        match event:
            case TextDelta(kind, key, text):
                self._append(self._shown_as(kind), f"{kind}:{key[:200]}", text)
            case TextDone(kind, key, text):
                self._confirm(kind, key, text)
            case TextAbandoned():
                for key in [key for key in self.open_blocks if key != _CONFIRMED and not key.startswith(WAIT)]:
                    self._abandon(key)
            case ToolCall(call_id, name, arguments):
                item: Json = {"id": new_id("fc"), "type": "function_call", "call_id": call_id, "name": name}
                item |= _stamp(now)
                index = self._add(item | {"arguments": ""})
                self._emit_in(index, "function_call_arguments.delta", delta=arguments)
                self._emit_in(index, "function_call_arguments.done", name=name, arguments=arguments)
                self._done(index, item | {"arguments": arguments})
            case ToolResult(call_id, output, failed):
                item = {"id": new_id("fco"), "type": "function_call_output", "call_id": call_id} | _stamp(now)
                facts = {"fumehood_failed": failed, DENIALS: self._unplaced(denials)}
                ending = {"output": output} | {name: fact for name, fact in facts.items() if fact}
                self._done(self._add(item | {"output": ""}), item | ending)

    def go_on(self, text: str) -> None:
        """Adds to the last message if that is still open, and else begins one."""
        if self.drafts:
            return
        last = len(self._items) - 1
        open_keys = (key for key, index in self.open_blocks.items() if index == last)
        is_message = self._items and self._items[last]["type"] == "message"
        self._append("message", next(open_keys, "rest") if is_message else "rest", text)

    def answer(self, text: str) -> None:
        """The one message of a turn that has drafts."""
        self._append("message", _CONFIRMED, text)

    def add_whole(self, item: Json, status: str = "completed") -> None:
        self._done(self._add(item), item, status)

    def begin_wait(self, call: int, message: str, retry_at: int) -> None:
        """One item for a model call, however often it is tried."""
        if (key := f"{WAIT}:{call}") not in self.open_blocks:
            item = {"id": new_id("wait"), "type": WAIT, "message": message, "retry_at": retry_at}
            self.open_blocks[key] = self._add(item)

    def end_wait(self, call: int, status: str) -> None:
        if (key := f"{WAIT}:{call}") in self.open_blocks:
            self._close(key, status)

    def show_approval(self, item: Json) -> None:
        """Opens its item, or ends it. It is no block, so nothing that the agent prints can end it."""
        index = next((index for index, each in enumerate(self._items) if each["id"] == item["id"]), None)
        if index is None:
            index = self._add(item | dict.fromkeys(("decision", "decided_by", "reason")))
        if item["decision"] and index in self._streamed:
            self._done(index, item, item["status"])

    def finish(self, citations: Sequence[Json] = (), question: Json | None = None) -> None:
        """Closes every item. Text that the CLI never confirmed is kept, as incomplete."""
        if question:
            options = "".join(f"\n- {option['id']}: {option['label']}" for option in question.get("options", ()))
            self._confirm("message", new_id("question"), question["prompt"] + options)
        cited = self.open_blocks.get(_CONFIRMED)
        if cited is None and citations and not self.drafts:
            messages = [index for index in self.open_blocks.values() if self._items[index]["type"] == "message"]
            cited = messages[-1] if messages else self._open("message", _CONFIRMED)
        for key, index in list(self.open_blocks.items()):
            self._close(key, "completed" if key == _CONFIRMED else "incomplete", citations if index == cited else ())
        if question:
            self.add_whole(question)

    def _unplaced(self, denials: Sequence[Json]) -> list[Json]:
        """What was taken out of a model request is no tool's doing."""
        if not (caused := [denial for denial in denials if denial["kind"] != "provider"]):
            return []
        return caused[sum(len(item.get(DENIALS, ())) for item in self._items) :]

    def _shown_as(self, kind: TextKind) -> TextKind:
        return "draft" if self.drafts and kind == "message" else kind

    def _append(self, kind: TextKind, key: str, text: str) -> None:
        if not text:
            return
        index = self.open_blocks.get(key)
        if index is None:
            if len(self.open_blocks) >= MAX_OPEN_BLOCKS:
                self._close(next(iter(self.open_blocks)), "incomplete")
            index = self._open(kind, key)
        (pieces := self._streamed[index]).append(text)
        # Each small string that outlives another request's peak keeps a whole arena of memory from being given back.
        if len(pieces) > 1 and len(pieces[-2]) < PIECE_CHARACTERS:
            pieces[-2:] = [pieces[-2] + text]
        if kind == "message":
            # Nearly every event is one of these, and a template is several times quicker than the encoder.
            self._add_line(
                f'{{"type":"response.output_text.delta","sequence_number":{self.count},'
                f'"item_id":"{self._items[index]["id"]}","output_index":{index},"content_index":0,'
                f'"delta":{dumps(text)},"logprobs":[]}}'
            )
        else:
            self._emit_in(index, "reasoning_summary_text.delta", summary_index=0, delta=text)

    def _confirm(self, kind: TextKind, key: str, text: str | None) -> None:
        block = f"{kind}:{key[:200]}"
        if text is not None:
            streamed = "".join(self._streamed[self.open_blocks[block]]) if block in self.open_blocks else ""
            if not text.startswith(streamed):
                self._abandon(block)
                streamed = ""
            self._append(self._shown_as(kind), block, text[len(streamed) :])
        if block not in self.open_blocks:
            return
        if self._shown_as(kind) != "message":
            self._close(block, "completed")
        else:
            self._close_confirmed()
            self.open_blocks[_CONFIRMED] = self.open_blocks.pop(block)

    def _abandon(self, key: str) -> None:
        # Clients join the text of all messages, so text that is no part of the answer has to go.
        self._streamed[self.open_blocks[key]].clear()
        self._close(key, "incomplete")

    def _open(self, kind: TextKind, key: str) -> int:
        if kind == "message":
            index = self._add({"id": new_id("msg"), "type": "message", "role": "assistant", "content": []})
            part = {"type": "output_text", "text": "", "annotations": []}
            self._emit_in(index, "content_part.added", content_index=0, part=part)
        else:
            item: Json = {"id": new_id("rs"), "type": "reasoning", "summary": []}
            index = self._add(item | {DRAFT: True} if kind == "draft" else item)
            part = {"type": "summary_text", "text": ""}
            self._emit_in(index, "reasoning_summary_part.added", summary_index=0, part=part)
        self.open_blocks[key] = index
        return index

    def _close_confirmed(self) -> None:
        if _CONFIRMED in self.open_blocks:
            self._close(_CONFIRMED, "completed")

    def _close(self, key: str, status: str, citations: Sequence[Json] = ()) -> None:
        index = self.open_blocks.pop(key)
        text = "".join(self._streamed[index])
        item = _with_text(self._items[index], text)
        if item["type"] == "message":
            part = item["content"][0]
            for number, citation in enumerate(citations):
                start = text.find(citation["filename"])
                span = (start, start + len(citation["filename"])) if start >= 0 else (len(text), len(text))
                part["annotations"].append(annotation := citation | {"start_index": span[0], "end_index": span[1]})
                self._emit_in(
                    index,
                    "output_text.annotation.added",
                    content_index=0,
                    annotation_index=number,
                    annotation=annotation,
                )
            self._emit_in(index, "output_text.done", content_index=0, text=text, logprobs=())
            self._emit_in(index, "content_part.done", content_index=0, part=part)
        elif item["type"] == "reasoning":
            self._emit_in(index, "reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_in(index, "reasoning_summary_part.done", summary_index=0, part=item["summary"][0])
        self._done(index, item, status)

    def _add(self, item: Json) -> int:
        self._close_confirmed()
        index = len(self._items)
        self._items.append(item | {"status": "in_progress"})
        self._streamed[index] = []
        self._emit("output_item.added", output_index=index, item=self._items[index])
        return index

    def _done(self, index: int, item: Json, status: str = "completed") -> None:
        self._items[index] = item | {"status": status}
        del self._streamed[index]
        self._emit("output_item.done", output_index=index, item=self._items[index])

    def _emit_in(self, index: int, kind: str, **fields: Any) -> None:
        self._emit(kind, item_id=self._items[index]["id"], output_index=index, **fields)

    def _emit(self, kind: str, **fields: Any) -> None:
        self._add_line(dumps({"type": f"response.{kind}", "sequence_number": self.count, **fields}))

    def _add_line(self, line: str) -> None:
        self._lines.append(line)
        self.count += 1
        self.size += len(line)


def _stamp(now: float) -> Json:
    return {"fumehood_at": int(now * 1000)} if now else {}


def _with_text(item: Json, text: str) -> Json:
    if item["type"] == "message":
        return item | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    return item if item["type"] in (WAIT, APPROVAL) else item | {"summary": [{"type": "summary_text", "text": text}]}
