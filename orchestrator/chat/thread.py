"""Finds the session of a chat, whose client sends every message each time and knows of no session."""

import asyncio
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from orchestrator.chat.history import Point, essence, text_of
from orchestrator.chat.names import Name
from orchestrator.chat.request import Chat, in_chat_terms
from orchestrator.chat.view import View
from orchestrator.gateway.documents import compute
from orchestrator.harnesses.registry import Harnesses
from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import Task
from orchestrator.store import chats
from orchestrator.store.chats import Earlier, Marks
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.actors import Action
from orchestrator.turns.runner import Runner, new_events

T = TypeVar("T")
Admit = Callable[[Task], Awaitable[tuple[str, str]]]

STOPPING_SECONDS = 5  # For a turn whose user has pressed stop, and has typed on.
CANDIDATES = 10


class Sender(NamedTuple):
    """What a client says of whose chat it is."""

    people: list[str | None]
    chat: str | None


class Read(Protocol):
    def __call__(self, query: Callable[[Transaction], T]) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Remembered:
    """What will find a turn again. It holds none of the chat, since the turn may be long."""

    store: Store
    response_id: str
    origin: str
    marks: Marks
    seal: Callable[[str], str]
    _said: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def add(self, text: str) -> None:
        """More of the answer, as its client is given it."""
        self._said.update(essence(text))

    async def save(self, *, is_whole: bool) -> None:
        """Without it, the next message costs only the workspace, so a full disk does not fail the answer."""
        answer = self.seal(self._said.hexdigest()) if is_whole else None
        with suppress(StoreUnavailable):
            await self.store.db.write(lambda tx: chats.remember(tx, self.response_id, self.origin, self.marks, answer))


class Thread:
    """One request's way into its chat."""

    def __init__(self, store: Store, runner: Runner, action: Action, read: Read, chat: Chat, sender: Sender) -> None:
        self._store = store
        self._runner = runner
        self._action = action
        self._read = read
        self._chat = chat
        self._sender = sender
        self._is_anonymous = not (sender.chat or any(sender.people))
        owner = [action.tenant, action.user, None if action.user else action.key_id]
        self._seal = partial(_sealed, hmac.digest(store.key_for("chats"), dumps([owner, sender]).encode(), "sha256"))

    async def join(self, harnesses: Harnesses, name: Name, admit: Admit, size: int) -> tuple[str, Remembered]:
        """Has its task admitted. Also returns the session's id. `size` is the request's."""

        def look_up(tx: Transaction) -> tuple[str, Earlier | None]:
            given = None if name.harness else chat.request.metadata and chat.request.metadata.harness_id
            harness_id = given or name.harness_id(tx, harnesses, reach.tenant)
            if name.is_side or not history.before:
                return harness_id, None
            return harness_id, self._choose(self._candidates(tx, self._marks(harness_id, history.before)))

        async def send(*before: Any, is_new: bool = False, **fields: Any) -> tuple[str, str]:
            messages = history.messages if is_new else [] if before else history.new
            task = await compute(size, partial(chat.task, messages, *before, **fields))
            name.apply(task, harness_id)
            task.follows_latest = True
            try:
                return await admit(task)
            except UhpError as error:
                raise in_chat_terms(error, [*chat.instructions, *messages]) from None

        chat, history, reach = self._chat, self._chat.history, self._action.reach
        harness_id, earlier = await self._read(look_up)
        ids = await self._go_on(earlier, send) if earlier else None
        response_id, session_id = ids or await send(is_new=True)
        origin, marks = earlier.origin if earlier and ids else session_id, self._marks(harness_id, history.now)
        return session_id, Remembered(self._store, response_id, origin, marks, self._seal)

    async def _go_on(self, earlier: Earlier, send: Callable[..., Awaitable[tuple[str, str]]]) -> tuple[str, str] | None:
        """Continues its session, or branches if that has gone on without this chat. None if neither can be done."""
        send = partial(send, previous_response_id=earlier.response_id, fumehood_repository=None)
        question, new = earlier.question, self._chat.history.new
        is_secret = bool(question and question["kind"] == "secret")
        if earlier.is_running:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._runner.wait_for_end(earlier.response_id), STOPPING_SECONDS)
        has_files = any("text" not in part for each in new if isinstance(each.content, list) for part in each.content)
        if question and (is_secret or (earlier.is_latest and not has_files)):
            answer = "\n\n".join(map(text_of, new))
            sent = send({"type": "input_response", "input_request_id": question["id"], "answer": answer})
            # Other words pass the question over. A secret must never go to the model as words.
            if ids := await _unless(sent, *(() if is_secret else ("input_response_invalid", "input_not_pending"))):
                return ids
        if earlier.is_latest:
            busy = () if earlier.is_running else ("session_busy",)
            if ids := await _unless(send(), *busy):
                return ids
        return await _unless(send(branch=True), "branch_unavailable")

    def _candidates(self, tx: Transaction, marks: Marks) -> list[Earlier]:
        kept = self._chat.history.last_answer
        answered = partial(chats.earlier, tx, self._action.reach, marks, limit=CANDIDATES)
        if found := answered(self._seal(hashlib.sha256(kept).hexdigest())):
            return found
        # A client that stopped reading has kept the start of the answer.
        return [each for each in answered(None) if _began_with(tx, each.response_id, kept)]

    def _choose(self, found: list[Earlier]) -> Earlier | None:
        """Chats that look alike may be strangers', so of those that nobody has named, one has to fit best."""
        if not (found and self._is_anonymous):
            return next(iter(found), None)
        best = found[0]
        rivals = [(each.is_exact, each.is_latest) for each in found if each.origin != best.origin]
        return best if all(best.is_exact and rival < (True, best.is_latest) for rival in rivals) else None

    def _marks(self, harness_id: str, point: Point) -> Marks:
        asked = point.answers if self._sender.chat else point.dialogue
        return Marks(self._seal(harness_id + asked), self._seal(point.whole))


def _sealed(key: bytes, digest: str) -> str:
    """Keyed, so that the store alone lets nobody try guesses at what was said."""
    return hmac.digest(key, digest.encode(errors="replace"), "sha256").hex()[:32]


def _began_with(tx: Transaction, response_id: str, start: bytes) -> bool:
    view, said, count = View(), b"", 0
    while len(said) < len(start) and (lines := new_events(tx, response_id, count)):
        count += len(lines)
        said += b"".join(essence(text) for name, text in view.deltas(lines) if name == "content")
    return said.startswith(start)


async def _unless(work: Awaitable[T], *codes: str) -> T | None:
    try:
        return await work
    except UhpError as error:
        if error.code not in codes:
            raise
        return None
