"""What a task means for a session that is waiting on a question, or whose last turn was cut off. No I/O."""

from dataclasses import dataclass, field

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.redaction import MIN_SECRET_LENGTH, REDACTED
from orchestrator.protocol.task import Answer, Task
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.turns import briefing
from orchestrator.turns.plan import Json

MAX_SECRET_LENGTH = 16_384


@dataclass(slots=True)
class TurnInput:
    """How a turn starts."""

    text: str
    notes: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)
    voided: list[str] = field(default_factory=list)


def turn_input(task: Task, session: SessionRow, previous: ResponseRow | None, cut_request: str) -> TurnInput:
    if task.resume:
        if not previous or session.resumable_id != previous.id:
            raise UhpError("resume_not_pending", "That response is not an interrupted one that awaits a resume.")
        return TurnInput(briefing.resumed(task.resume.note), [briefing.cut_off(previous, cut_request)])
    question = session.question
    if not task.answer:
        if task.follows_latest and previous and not task.request.branch and previous.number != session.turns:
            raise UhpError("session_busy", "The session has had another task meanwhile.")
        stopped = previous and (previous.body.get("incomplete_details") or {}).get("reason") == "content_filter"
        return TurnInput(task.text, [briefing.FILTERED] if stopped else [], voided=[question["id"]] if question else [])
    if not (
        question and previous and previous.number == session.turns and question["id"] == task.answer.input_request_id
    ):
        raise UhpError("input_not_pending", "That question is not waiting for an answer on that response.")
    answer = _fitting(question, task.answer)
    given = TurnInput(
        "\n\n".join(filter(None, (briefing.answered(question, answer), task.text))), [briefing.asked(question)]
    )
    if question["kind"] == "secret":
        given.secrets[question["id"]] = answer
        for item in task.items:
            if item["type"] == "input_response":
                item["answer"] = REDACTED
    return given


def _fitting(question: Json, given: Answer) -> str:
    answer = given.answer.strip()
    if ids := [option["id"] for option in question.get("options", ())]:
        matches = [name for name in ids if name == answer] or [name for name in ids if name.lower() == answer.lower()]
        if len(matches) == 1:
            return str(matches[0])
        problem = f"The answer should be one of: {', '.join(ids)}."
    elif question["kind"] == "secret":
        if len(answer) >= MIN_SECRET_LENGTH and len(given.answer) <= MAX_SECRET_LENGTH:
            return given.answer
        problem = (
            f"A secret should have {MIN_SECRET_LENGTH} to {MAX_SECRET_LENGTH} characters, so that it can be redacted."
        )
    elif answer:
        return given.answer
    else:
        problem = "The answer is empty."
    raise UhpError("input_response_invalid", problem, param="input")
