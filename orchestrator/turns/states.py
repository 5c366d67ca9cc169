"""A turn's life, as a table. No I/O: `turn.py` drives it, and the diagram in the docs is drawn from it.

The state is not stored. It follows from the stored progress, so a new turn and a recovered one enter the same way.
"""

from enum import Enum, auto


class State(Enum):
    QUEUED = auto()  # For room. It is loaded only when there seems to be some, or to be ended.
    PREPARING = auto()  # Nothing has reached the model, so all of it can be done again.
    RUNNING = auto()
    WAITING = auto()  # For a person. The task's clock and its model calls stand still.
    INTERRUPTING = auto()
    JUDGING = auto()
    STEERING = auto()  # Messages that the CLI has not taken become its next prompt.
    VALIDATING = auto()  # A typed answer. The agent is asked again for one that is refused.
    CHECKING = auto()
    CLEANING_UP = auto()
    CONCLUDING = auto()
    GIVING_UP = auto()
    ENDED = auto()  # Its terminal event is stored.
    LEFT = auto()  # It is still stored as running, for recovery to take up.


class Event(Enum):
    CALLED = auto()  # It has a sandbox, and its time has begun.
    NO_ROOM = auto()  # It stays in the queue, for any replica to call again.
    PROMPTED = auto()  # The prompt is stored, and only now let go.
    FINISHED = auto()
    STOPPED = auto()  # By a cancel, the deadline, a budget, a question or the provider.
    HELD = auto()  # A request for approval is stored.
    DECIDED = auto()  # None is pending any more.
    START_OVER = auto()  # In a new conversation.
    STEERED = auto()
    ANSWER_DUE = auto()
    CHECK_DUE = auto()
    FAILED = auto()
    FENCED = auto()  # Its session's lease is no longer this server's.


_FAULTS = {Event.FAILED: State.CLEANING_UP, Event.FENCED: State.LEFT}
_AT_WORK = {Event.FINISHED: State.JUDGING, Event.STOPPED: State.INTERRUPTING, **_FAULTS}
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.QUEUED: {
        Event.CALLED: State.PREPARING,
        Event.NO_ROOM: State.LEFT,
        Event.STOPPED: State.CLEANING_UP,
        **_FAULTS,
    },
    State.PREPARING: {Event.PROMPTED: State.RUNNING, Event.STOPPED: State.CLEANING_UP, **_FAULTS},
    State.RUNNING: {Event.HELD: State.WAITING, **_AT_WORK},
    State.WAITING: {Event.DECIDED: State.RUNNING, **_AT_WORK},
    State.INTERRUPTING: {Event.FINISHED: State.CLEANING_UP, **_FAULTS},
    State.JUDGING: {
        Event.FINISHED: State.CLEANING_UP,
        Event.START_OVER: State.PREPARING,
        Event.STEERED: State.STEERING,
        Event.ANSWER_DUE: State.VALIDATING,
        Event.CHECK_DUE: State.CHECKING,
        **_FAULTS,
    },
    State.STEERING: {Event.PROMPTED: State.RUNNING, **_FAULTS},
    State.VALIDATING: {
        Event.PROMPTED: State.RUNNING,
        Event.CHECK_DUE: State.CHECKING,
        Event.FINISHED: State.CLEANING_UP,
        Event.STOPPED: State.CLEANING_UP,
        **_FAULTS,
    },
    State.CHECKING: {Event.FINISHED: State.CLEANING_UP, Event.STEERED: State.STEERING, **_FAULTS},
    State.CLEANING_UP: {Event.FINISHED: State.CONCLUDING, Event.FAILED: State.CONCLUDING},
    State.CONCLUDING: {Event.FINISHED: State.ENDED, Event.FAILED: State.GIVING_UP, Event.FENCED: State.LEFT},
    State.GIVING_UP: {Event.FINISHED: State.ENDED, Event.FAILED: State.LEFT, Event.FENCED: State.LEFT},
    State.ENDED: {},
    State.LEFT: {},
}
# The deadline holds in these. A turn that finished in time does not miss it because a crash delayed its conclusion.
TIMED = (State.PREPARING, State.RUNNING, State.WAITING, State.CHECKING)
MAY_ASK = (State.RUNNING, State.WAITING)


def entry(*, prompted: bool, stopped: bool, finished: bool, pending: bool, queued: bool = False) -> State:
    if queued:
        return State.QUEUED
    if stopped:
        return State.INTERRUPTING if prompted else State.CLEANING_UP
    if finished:
        return State.JUDGING
    if not prompted:
        return State.PREPARING
    return State.WAITING if pending else State.RUNNING
