"""A task as it happens: the answer on standard output, and everything else on standard error."""

import json
import sys
from contextlib import suppress
from typing import Any

from orchestrator.cli.terminal import complain, inert, one_line, say

Json = dict[str, Any]

TOOL_LINES = 6
LINE_LENGTH = 160


class Display:
    def __init__(self, *, with_text: bool) -> None:
        self._with_text = with_text
        self._printed: dict[int, list[str]] = {}  # By item, until it is done.
        self._done: set[int] = set()
        self._mid_line = False
        self._last_note = ""

    def show(self, event: Json) -> None:
        match event:
            case {"type": "response.output_text.delta", "delta": str(text)}:
                self._printed.setdefault(event.get("output_index", 0), []).append(text)
                self._write(text)
            case {"type": "response.output_item.done", "output_index": int(index), "item": dict(item)}:
                self._finish(index, item)
            case {"type": "response.output_item.added", "item": {"type": "fumehood_wait", "message": str(message)}}:
                self._aside(one_line(f"Waiting to try again. {message}"))
            case {"type": "error", "message": str(message)}:
                self.note(message)
            case {"response": {"status": status, "output": list(items)}} if status != "in_progress":
                for index, item in enumerate(items):
                    self._finish(index, item)
                self.end_line()

    def note(self, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            self._aside(text)

    def _finish(self, index: int, item: Json) -> None:
        if index in self._done:
            return
        self._done.add(index)
        if item["type"] == "message":
            text = "".join(part.get("text", "") for part in item["content"])
            printed = "".join(self._printed.pop(index, ()))
            if not text.startswith(printed):
                self.end_line()
                self._aside("The text above was cut off, and is no part of the answer.")
                printed = ""
            self._write(text[len(printed) :])
            self.end_line()
        elif item["type"] == "fumehood_steer":
            fate = "Steered" if item["status"] == "completed" else "Not delivered"
            self._aside(f"{fate}: {_shortened(item['text'])}")
        elif item["type"] == "function_call":
            self._aside(call_summary(item))
        elif item["type"] == "function_call_output" and (lines := str(item["output"]).strip("\n").splitlines()):
            more = [f"({len(lines) - TOOL_LINES} more lines)"] if len(lines) > TOOL_LINES else []
            self._aside("\n".join(f"  | {_shortened(line)}" for line in lines[:TOOL_LINES] + more))

    def _write(self, text: str) -> None:
        if text and self._with_text:
            say(text, end="")
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _aside(self, text: str) -> None:
        if sys.stdout.isatty():
            self.end_line()
        if sys.stderr.isatty():
            print(f"\x1b[2m{inert(text)}\x1b[0m", file=sys.stderr, flush=True)
        else:
            complain(text)


def call_summary(call: Json) -> str:
    arguments = call.get("arguments", "")
    with suppress(ValueError, TypeError, RecursionError):
        match json.loads(arguments):
            case {"command": str(command)} | {"cmd": str(command)}:
                arguments = command
    return "> " + _shortened(f"{call.get('name')}: {arguments}")


def _shortened(line: str) -> str:
    return one_line(line[:LINE_LENGTH]) + ("..." if len(line) > LINE_LENGTH else "")
