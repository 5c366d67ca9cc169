"""The way out for a session whose conversation holds something that its provider, or its CLI, will never take.

A CLI sends its whole transcript with every call, so one bad item fails all later turns. When a second turn in a row is
turned down before any tool has run, it starts over in a new conversation: with the stored turns, then with only the
newest, then with none. If even that is turned down the conversation was not to blame, and the session gets it back.
"""

from functools import partial

from orchestrator.pool.live import LiveSandbox
from orchestrator.protocol.assembler import DRAFT
from orchestrator.protocol.events import TurnEnded
from orchestrator.protocol.response import Ending
from orchestrator.sessions.stand_in import was_refused, was_turned_down
from orchestrator.store import responses
from orchestrator.store.site import Store
from orchestrator.turns import answers
from orchestrator.turns.journal import Journal

KEY = "fumehood_new_conversation"
TURNS_LEFT_OUT = "fumehood_turns_left_out"
NEWEST_BYTES = 16 * 1024


async def begin(store: Store, journal: Journal, live: LiveSandbox, ending: Ending) -> bool:
    """Whether a turn that would end so is to be prepared and prompted again."""
    plan, progress = journal.plan, journal.progress
    went_well = progress.cli_result == TurnEnded("completed") and progress.spending.answered
    if (
        (went_well and not progress.spending.ending)
        or progress.stand_in_bytes == 0
        or answers.corrections(journal.assembler.output())
        or not _got_nowhere(journal, ending)
    ):
        return False
    find = partial(responses.error_of, session_id=plan.session_id, number=plan.number - 1)
    if not was_turned_down(await store.retry_during_outage(lambda: store.db.read(find))) or progress.stop:
        return False
    if progress.stand_in_bytes is not None:
        progress.stand_in_room = NEWEST_BYTES if progress.stand_in_bytes > NEWEST_BYTES else 0
    live.forget_conversation()
    progress.metadata[KEY] = "request_refused"
    progress.cli = progress.cli_result = None
    progress.spending.answered, progress.spending.ending = False, None
    return True


async def settle(journal: Journal, live: LiveSandbox, ending: Ending) -> None:
    """Gives up a new conversation that the model has not taken: some CLIs drop a failed prompt, stand-in and all."""
    progress = journal.progress
    if progress.stand_in_bytes is None:
        return
    if _got_nowhere(journal, ending) and progress.metadata.get(KEY) == "request_refused":
        await live.back_to_saved_conversation()
        del progress.metadata[KEY]
        progress.metadata.pop(TURNS_LEFT_OUT, None)
    elif _got_nowhere(journal, ending) or not (progress.spending.answered or journal.recovered):
        live.forget_conversation()


def _got_nowhere(journal: Journal, ending: Ending) -> bool:
    """The model may have answered all the same: the CLI's own attempt to compact is a call too."""
    error, progress = ending.fields()["error"], journal.progress
    has_text = any(item["type"] == "message" or DRAFT in item for item in journal.assembler.output())
    return not progress.used_tools and (was_refused(error) or (was_turned_down(error) and not has_text))
