"""A chat's messages, and the digests by which they are known again. No I/O."""

import hashlib
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.task import Json


class Message(NamedTuple):
    place: int  # In the request.
    role: str
    content: str | list[Json]  # As a task has it.


class Point(NamedTuple):
    """Digests of a chat up to a place where the assistant is to speak."""

    answers: str  # Of the assistant's words alone. They are ours, and survive an application that rewrites the rest.
    dialogue: str  # With the user's messages.
    whole: str  # With the instructions too, which may hold the time of day.


@dataclass(frozen=True, slots=True)
class History:
    messages: list[Message]
    new: list[Message]  # Those after the last answer.
    now: Point
    before: Point | None  # Where the last answer was given.
    last_answer: bytes

    @staticmethod
    def of(messages: list[Message], instructions: list[Message]) -> "History":
        """The last of the messages is the user's."""

        def point(end: int) -> Point:
            answers = [said for is_answer, said in turns[:end] if is_answer]
            dialogue = _digest([said for _, said in turns[:end]])
            return Point(_digest(answers), dialogue, _digest([dialogue.encode(), _exactly(instructions)]))

        runs = [list(run) for _, run in groupby(messages, lambda message: message.role)]
        turns = [
            (True, essence("".join(map(text_of, run)))) if run[0].role == "assistant" else (False, _exactly(run))
            for run in runs
        ]
        is_first = len(runs) == 1
        return History(
            messages, runs[-1], point(len(turns)), None if is_first else point(-2), b"" if is_first else turns[-2][1]
        )


def text_of(message: Message) -> str:
    content = message.content
    return content if isinstance(content, str) else "\n\n".join(part["text"] for part in content if "text" in part)


def essence(answer: str) -> bytes:
    """Applications trim an answer and join its parts in their own ways. UTF-16 lets a delta end within a character."""
    return "".join(answer.split()).encode("utf-16-le", "surrogatepass")


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(len(part).to_bytes(8) + part for part in parts)).hexdigest()


def _exactly(messages: list[Message]) -> bytes:
    """A text is the same as a string and as a part."""
    files = [part for each in messages if isinstance(each.content, list) for part in each.content if "text" not in part]
    text = "\n\n".join(text_of(each).strip() for each in messages)
    return (dumps(text) + (dumps(files) if files else "")).encode()
