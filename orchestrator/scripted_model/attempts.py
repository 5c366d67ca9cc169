"""Counts the attempts at a reply that `fail` and `cut` spoil."""

import time
from dataclasses import dataclass
from typing import Literal

from orchestrator.scripted_model.conversation import Conversation
from orchestrator.scripted_model.reply import Reply

REMEMBERED = 4096


@dataclass
class _Tally:
    first: float
    failures: int = 0
    cuts: int = 0
    not_before: float = 0


class Attempts:
    def __init__(self) -> None:
        self._tallies: dict[int, _Tally] = {}

    def judge(self, conversation: Conversation, reply: Reply) -> tuple[Literal["fail", "cut", "answer"], float | None]:
        """This attempt's fate, and the seconds to wait. An answered one is forgotten, so a script can be run again."""
        failure, now = reply.failure, time.monotonic()
        if not failure and not reply.cuts:
            return "answer", None
        key = hash((conversation.session, conversation.instruction, len(conversation.results)))
        tally = self._tallies[key] = self._tallies.pop(key, _Tally(now))
        if len(self._tallies) > REMEMBERED:
            del self._tallies[next(iter(self._tallies))]
        if now < tally.not_before:
            return "fail", tally.not_before - now
        if failure and tally.failures < failure.times and now - tally.first < failure.lasts:
            tally.failures += 1
            tally.not_before = now + (failure.wait or 0)
            return "fail", failure.wait
        if tally.cuts < reply.cuts:
            tally.cuts += 1
            return "cut", None
        del self._tallies[key]
        return "answer", None
