"""An approval's life, as a table. No I/O: `ledger.py` stores each step, and the docs' diagram is drawn from it."""

from enum import StrEnum, auto


class State(StrEnum):
    PENDING = auto()
    APPROVED = auto()  # And not used yet.
    STARTED = auto()  # Stored before the gateway lets the request go. Nothing leads back, so a yes is used once.
    COMPLETED = auto()
    UNKNOWN = auto()  # It may or may not have had its effect.
    DENIED = auto()
    EXPIRED = auto()
    VOIDED = auto()


class Event(StrEnum):
    APPROVE = auto()
    DENY = auto()
    EXPIRE = auto()
    VOID = auto()
    USE = auto()
    COMPLETE = auto()
    LOSE_TRACK = auto()  # The server or the turn ended, or the answer was cut off.


TRANSITIONS: dict[State, dict[Event, State]] = {
    State.PENDING: {
        Event.APPROVE: State.APPROVED,
        Event.DENY: State.DENIED,
        Event.EXPIRE: State.EXPIRED,
        Event.VOID: State.VOIDED,
    },
    State.APPROVED: {Event.USE: State.STARTED, Event.VOID: State.VOIDED},
    State.STARTED: {Event.COMPLETE: State.COMPLETED, Event.LOSE_TRACK: State.UNKNOWN},
    State.COMPLETED: {},
    State.UNKNOWN: {},
    State.DENIED: {},
    State.EXPIRED: {},
    State.VOIDED: {},
}
UNUSED = (State.PENDING, State.APPROVED)
# To a client these are all `approved`, and each is an `effect`.
USED = (State.STARTED, State.COMPLETED, State.UNKNOWN)
