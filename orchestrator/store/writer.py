"""A thread that runs writes in the order asked. Those that wait together share a transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from sqlmodel import Session

log = structlog.get_logger()

T = TypeVar("T")
Work = Callable[[Session], None]

SHARE_SECONDS = 0.01  # After this long a transaction takes no more writes, since its first is waiting.
_ACTIONS = "after_commit"


def after_commit(tx: Session, action: Callable[[], object]) -> None:
    """If the write commits, its actions run in order on the event loop, before it returns."""
    tx.info.setdefault(_ACTIONS, []).append(action)


@dataclass(slots=True)
class _Write:
    change: Callable[[Session], Any]
    reserve: float
    done: asyncio.Future[Any]
    actions: list[Callable[[], object]] = field(default_factory=list)
    result: Any = None
    error: BaseException | None = None

    def run(self, tx: Session) -> None:
        self.actions = tx.info[_ACTIONS] = []
        self.result = self.change(tx)
        tx.flush()
        tx.expunge_all()  # The next write reads for itself, and cannot change what this one returns.


class Writer:
    def __init__(self, name: str, commit: Callable[[Work, float], None]) -> None:
        """`commit` blocks. It runs work in one transaction, with a share of the disk's reserve."""
        self.thread = ThreadPoolExecutor(1, name)
        self._commit = commit
        self._waiting: deque[_Write] = deque()

    async def write(self, change: Callable[[Session], T], reserve: float) -> T:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append(_Write(change, reserve, done))
        # By a callback, so that the actions run even if the caller has been cancelled.
        loop.run_in_executor(self.thread, self._write_waiting).add_done_callback(_deliver)
        return await done

    def _write_waiting(self) -> list[_Write]:
        """Finds none if an earlier transaction has taken its write along."""

        def together(tx: Session) -> None:
            deadline = time.monotonic() + SHARE_SECONDS
            for write in batch:
                write.run(tx)
            while time.monotonic() < deadline and (more := self._next()):
                batch.append(more)
                more.run(tx)

        if not (first := self._next()):
            return []
        batch = [first]
        if (error := self._attempt(together, 0)) and len(batch) == 1 and not first.reserve:
            first.error = error
        elif error:  # Each gets its own outcome.
            for write in batch:
                write.error = self._attempt(write.run, write.reserve)
        return batch

    def _next(self) -> _Write | None:
        while self._waiting:
            if not (write := self._waiting.popleft()).done.cancelled():
                return write
        return None

    def _attempt(self, work: Work, reserve: float) -> Exception | None:
        try:
            self._commit(work, reserve)
        except Exception as error:
            return error
        return None


def _deliver(written: asyncio.Future[list[_Write]]) -> None:
    for write in () if written.cancelled() else written.result():
        for action in () if write.error else write.actions:
            try:
                action()
            except Exception:  # The writes are stored all the same, and their callers wait to hear it.
                log.exception("an action after a commit failed")
        if write.error and not write.done.done():
            write.done.set_exception(write.error)
        elif not write.done.done():
            write.done.set_result(write.result)
