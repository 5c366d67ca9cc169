"""Finds the session of a chat, whose client sends every message each time and knows of no session."""

import asyncio
import hashlib
import hmac
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from orchestrator.chat.history import Message, Point, essence, files_in, text_of, without_secrets
from orchestrator.chat.names import Name
from orchestrator.chat.request import Chat, in_chat_terms
from orchestrator.chat.view import WITHHELD, View
from orchestrator.harnesses.registry import Harnesses
from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import Json, Task
from orchestrator.store import chats
from orchestrator.store.chats import Earlier, Marks
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.actors import Action
from orchestrator.turns.plan import Plan
from orchestrator.turns.runner import Runner, new_events
from orchestrator.workers.threads import compute

T = TypeVar("T")
Ids = tuple[str, str]  # Of a response and its session.
Admit = Callable[[Task, Callable[[Transaction, Plan], None]], Awaitable[Ids]]

STOPPING_SECONDS = 5  # For a turn whose user has pressed stop, and has typed on.
_WITHHELD = Message(0, "user", "My latest message was withheld, since it may hold a secret. Carry on without it.")


class Sender(NamedTuple):
    """What a client says of whose chat it is."""

    people: list[str | None]
    chat: str | None


class Read(Protocol):
    def __call__(self, query: Callable[[Transaction], T]) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Remembered:
    """The answer by which a turn will be found again. It holds none of the chat, since the turn may be long."""

    store: Store
    response_id: str
    seal: Callable[[str], str]
    _said: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def add(self, text: str) -> None:
        """More of the answer, as its client is given it."""
        self._said.update(essence(text))

    async def save(self) -> None:
        """Call it before the client has the end. Without it, the turn is found as one whose client stopped reading."""
        answer = self.seal(self._said.hexdigest())
        with suppress(StoreUnavailable):
            await self.store.db.write(lambda tx: chats.set_answer(tx, self.response_id, answer))


class Thread:
    """One request's way into its chat."""

    def __init__(self, store: Store, runner: Runner, action: Action, read: Read, chat: Chat, sender: Sender) -> None:
        self._store = store
        self._runner = runner
        self._action = action
        self._read = read
        self._chat = chat
        self._sender = sender
        owner = [action.tenant, action.user, None if action.user else action.key_id]
        self._seal = partial(_sealed, hmac.digest(store.key_for("chats"), dumps([owner, sender]).encode(), "sha256"))

    async def join(self, harnesses: Harnesses, name: Name, admit: Admit, size: int) -> tuple[str, Remembered]:
        """Has its task admitted. Also returns the session's id. `size` is the request's."""

        def look_up(tx: Transaction) -> tuple[str, list[Earlier]]:
            given = None if name.harness else chat.request.metadata and chat.request.metadata.harness_id
            harness_id = given or name.harness_id(tx, harnesses, self._action.tenant)
            if name.is_side or not history.before:
                return harness_id, []
            return harness_id, self._candidates(tx, self._marks(harness_id, history.before))

        async def send(messages: list[Message], *items: Json, **fields: Any) -> Ids:
            def record(tx: Transaction, plan: Plan) -> None:
                marks, origin = self._marks(harness_id, history.now), plan.session_id
                if earlier and task.request.previous_response_id:
                    marks, origin = marks._replace(setup=earlier.setup), earlier.origin
                if not name.is_side:
                    chats.add(tx, plan.id, plan.session_id, origin, marks)

            task = await compute(size, partial(chat.task, messages, *items, **fields))
            name.apply(task, harness_id)
            if _WITHHELD in messages:
                task.ignored.append(WITHHELD)
            else:
                task.follows_latest = True
            try:
                return await admit(task, record)
            except UhpError as error:
                raise in_chat_terms(error, [*chat.instructions, *messages]) from None

        chat, history = self._chat, self._chat.history
        harness_id, found = await self._read(look_up)
        earlier = self._choose(found)
        ids = await self._go_on(earlier, partial(send, fumehood_repository=None)) if earlier else None
        if not ids:
            messages = await compute(size, partial(without_secrets, history.messages))
            if any(map(_asks_for_a_secret, found)):
                messages[-len(history.new) :] = [_WITHHELD]
            ids = await send(messages)
        response_id, session_id = ids
        return session_id, Remembered(self._store, response_id, self._seal)

    async def _go_on(self, earlier: Earlier, send: Callable[..., Awaitable[Ids]]) -> Ids | None:
        """Continues its session, or branches if that has gone on without this chat. None if neither can be done."""

        def answer(question: Json, messages: list[Message]) -> Awaitable[Ids]:
            text = "\n\n".join(map(text_of, messages))
            return send([], {"type": "input_response", "input_request_id": question["id"], "answer": text})

        send, new = partial(send, previous_response_id=earlier.response_id), self._chat.history.new
        if earlier.question and _asks_for_a_secret(earlier):
            if ids := await _unless(answer(earlier.question, new[-1:]), "input_not_pending"):
                return ids
            # It has been answered, and these messages may hold it again. A branch would not know it.
            latest = await self._read(lambda tx: chats.latest_beside(tx, earlier.response_id))
            await self._let_stop(latest)
            return await send([_WITHHELD], previous_response_id=latest)
        if earlier.is_running:
            await self._let_stop(earlier.response_id)
        if earlier.is_latest:
            misfits = "input_response_invalid", "input_not_pending"  # Other words pass the question over.
            if (
                earlier.question
                and not files_in(new)
                and (ids := await _unless(answer(earlier.question, new), *misfits))
            ):
                return ids
            if ids := await _unless(send(new), *(() if earlier.is_running else ("session_busy",))):
                return ids
        return await _unless(send(new, branch=True), "branch_unavailable")

    async def _let_stop(self, response_id: str) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._runner.wait_for_end(response_id), STOPPING_SECONDS)

    def _candidates(self, tx: Transaction, marks: Marks) -> list[Earlier]:
        kept = self._chat.history.last_answer
        answered = partial(chats.earlier, tx, self._action.reach, marks)
        if found := answered(self._seal(hashlib.sha256(kept).hexdigest())):
            return found
        # A client that stopped reading has kept the start of the answer.
        return [each for each in answered(None) if _began_with(tx, each.response_id, kept)]

    def _choose(self, found: list[Earlier]) -> Earlier | None:
        """Chats that look alike may be strangers', so of those that have no id, one has to fit best."""
        if self._sender.chat or not found:
            return next(iter(found), None)
        best = found[0]
        rivals = [each for each in found if each.origin != best.origin]
        is_clear = all(
            best.is_exact and each.setup == best.setup and (each.is_exact, each.is_latest) < (True, best.is_latest)
            for each in rivals
        )
        return best if is_clear else None

    def _marks(self, harness_id: str, point: Point) -> Marks:
        fields, asked = self._chat.fields, point.answers if self._sender.chat else point.dialogue
        environment = fields.get("metadata", {}).get("environment", fields.get("environment"))
        setup = [fields.get("fumehood_repository"), environment]
        return Marks(
            self._seal(harness_id + asked),
            self._seal(point.whole + dumps(fields.get("fumehood_check"))),
            None if setup == [None, None] else self._seal(json.dumps(setup, sort_keys=True)),
        )


def _asks_for_a_secret(turn: Earlier) -> bool:
    return bool(turn.question and turn.question["kind"] == "secret")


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
