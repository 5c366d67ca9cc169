"""A limit that foreground tasks share with the queue. While both want its last place, they take turns. No I/O."""

import math
import time

from orchestrator.protocol.errors import UhpError


class Contest:
    def __init__(self) -> None:
        self.queue_waits = False
        self._is_queues_turn = False
        self._refused_at = -math.inf

    @property
    def kept_for_queue(self) -> int:
        return int(self.queue_waits and self._is_queues_turn)

    def kept_for_foreground(self, seconds: float) -> int:
        """A foreground task cannot wait in line, so its place is kept for a while, for it to ask again."""
        return int(not self._is_queues_turn and time.monotonic() < self._refused_at + seconds)

    def note_queue(self, *, waits: bool) -> None:
        self.queue_waits = waits
        if not waits:
            self.went_to_queue()
            self.forget_refusal()

    def refuse(self, error: UhpError) -> "NoRoom":
        if self.queue_waits:
            self._refused_at = time.monotonic()
        return NoRoom(self, error)

    def forget_refusal(self) -> None:
        self._refused_at = -math.inf

    def went_to_foreground(self) -> None:
        self._is_queues_turn = self.queue_waits
        self.forget_refusal()

    def went_to_queue(self) -> None:
        self._is_queues_turn = False


class NoRoom(UhpError):
    """A refusal that waiting would mend."""

    def __init__(self, contest: Contest, error: UhpError) -> None:
        super().__init__(error.code, error.message, detail=error.detail, headers=error.headers)
        self.contest = contest
