"""A chat's messages, and the digests by which they are known again. No I/O."""

import hashlib
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.task import Json

# It ends a question for a secret, and so marks the answer wherever the chat is sent or quoted later.
SECRET_FOLLOWS = "[Your next message is taken as a secret, and kept from the model.]"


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
        answers, dialogue, before, last_answer = hashlib.sha256(), hashlib.sha256(), None, b""

        def point() -> Point:
            whole = hashlib.sha256(dialogue.digest() + _exactly(instructions))
            return Point(answers.hexdigest(), dialogue.hexdigest(), whole.hexdigest())

        runs = [list(run) for _, run in groupby(messages, attrgetter("role"))]
        for left, run in enumerate(runs, -len(runs)):
            if left == -2:
                before = point()
            if run[0].role == "user":
                dialogue.update(_exactly(run))
            else:
                last_answer = essence("".join(map(text_of, run)))
                for digest in (answers, dialogue):
                    digest.update(_framed(last_answer))
        return History(messages, runs[-1], point(), before, last_answer)


def without_secrets(messages: list[Message]) -> list[Message]:
    """For a new session, which does not know them and so cannot mask them."""
    kept, is_secret = [], False
    for message in messages:
        before, mark, _ = text_of(message).partition(SECRET_FOLLOWS)
        if message.role != "user":
            is_secret = bool(mark)
        elif is_secret or mark:
            message = message._replace(content=("" if is_secret else before) + "[A secret was withheld here.]")
        kept.append(message)
    return kept


def text_of(message: Message) -> str:
    content = message.content
    return content if isinstance(content, str) else "\n\n".join(part["text"] for part in content if "text" in part)


def files_in(messages: list[Message]) -> list[Json]:
    return [part for each in messages if isinstance(each.content, list) for part in each.content if "text" not in part]


def essence(answer: str) -> bytes:
    """Applications trim an answer and join its parts in their own ways. UTF-16 lets a delta end within a character."""
    return "".join(answer.split()).encode("utf-16-le", "surrogatepass")


def _exactly(messages: list[Message]) -> bytes:
    """A text is the same as a string and as a part."""
    text = "\n\n".join([text_of(each).strip() for each in messages]).encode(errors="surrogatepass")
    files = files_in(messages)
    return _framed(text) + _framed(dumps(files).encode() if files else b"")


def _framed(part: bytes) -> bytes:
    return len(part).to_bytes(8) + part
