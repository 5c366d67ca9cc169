"""What `fumehood run` does once it is connected."""

import getpass
import sys
from contextlib import ExitStack

from orchestrator.cli.client import reviewing, typed
from orchestrator.cli.client.connection import Api, Json, Refused, advice, v1
from orchestrator.cli.client.display import TOOL_LINES, Display
from orchestrator.cli.client.following import Follower
from orchestrator.cli.client.usage import cost_text
from orchestrator.cli.terminal import Failure, complain, one_line

FAILED, QUESTION, INCOMPLETE, CHECK_FAILED, INTERRUPTED = 1, 3, 4, 5, 130
CHECK_LINES = 40
_FOR_EVERY_TURN = (
    "model",
    "reasoning",
    "metadata",
    "text",
    "timeout_seconds",
    "max_step",
    "fumehood_max_cost_usd",
    "fumehood_check",
    "fumehood_approvals",
)


def latest_session(api: Api, harness_id: str | None) -> str:
    query = {"limit": 100} | ({"harness": harness_id} if harness_id else {})
    if api.capabilities.get("fumehood_users"):
        query["fumehood_mine"] = True  # An admin's listing holds everyone's, and a member's those shared with them.
    sessions = api.call("GET", "/v1/sessions", params=query)["sessions"]
    if not sessions:
        raise Failure("There is no session to continue.")
    session = max(sessions, key=lambda each: each.get("updated_at") or 0)
    complain(one_line(f"Continuing {session['id']}: {session.get('title', '')}"))
    return str(session["id"])


def last_response_id(api: Api, session_id: str) -> str:
    if turns := api.call("GET", v1("sessions", session_id, "turns"))["turns"]:
        return str(turns[-1]["id"])
    raise Failure("The session has no turn left to continue from.")


def answer_to(question: Json | None, answer: str) -> list[Json]:
    if not question:
        raise Failure("The session is not waiting for an answer: leave out --answer.")
    return [{"type": "input_response", "input_request_id": question["id"], "answer": answer}]


def question_of(response: Json) -> Json | None:
    if (response.get("incomplete_details") or {}).get("reason") != "input_required":
        return None
    return next((item for item in reversed(response["output"]) if item["type"] == "input_request"), None)


def converse(api: Api, task: Json, uploads: ExitStack, *, with_text: bool) -> tuple[Json, bool]:
    """Returns the last response, and whether Ctrl-C was pressed. On a terminal, questions go to the user."""
    try:
        response, interrupted = _follow(api, task, with_text)
    except BaseException as error:
        if not isinstance(error, Refused):  # The task may be running, and need them yet.
            uploads.pop_all()
        raise
    uploads.close()
    while (question := question_of(response)) and with_text and sys.stdin.isatty() and not interrupted:
        if (answer := _ask(question)) is None:
            break
        reply = {"input": answer_to(question, answer), "previous_response_id": response["id"]}
        try:
            response, interrupted = _follow(
                api, reply | {key: task[key] for key in _FOR_EVERY_TURN if key in task}, True
            )
        except Refused as refusal:
            if refusal.status != 422:
                raise
            complain(str(refusal))
    return response, interrupted


def verdict(response: Json) -> int:
    """Says how the task ended, and returns the exit code."""
    metadata, status = response["metadata"], response["status"]
    for denial in metadata.get("fumehood_denials", ()):
        complain(one_line(f"Denied: {denial['reason'] or denial['target']}"))
        if denial.get("allow_with"):
            complain(advice(denial["allow_with"]))
    if check := metadata.get("fumehood_check"):
        _report(check)
    for server in metadata.get("fumehood_unavailable_mcp_servers", ()):
        complain(one_line(f"The MCP server {server['name']} was unavailable: {server['reason']}"))
    for item in metadata.get("fumehood_left_out", ()):
        if item["response_id"] == response["id"]:
            complain(one_line(f"Left out of the conversation ({item['kind']}): {item['reason']}"))
    facts = [f"session {metadata['session_id']}", response["model"]]
    facts += ["scripted model"] if metadata.get("fumehood_scripted_model") else []
    facts += [f"{response['usage']['total_tokens']:,} tokens"] if response.get("usage") else []
    facts += [f"cost {cost_text(response['fumehood_cost'])}"] if "fumehood_cost" in response else []
    complain(one_line(f"[{', '.join(facts)}]"))
    if status == "completed":
        return CHECK_FAILED if check and check["status"] != "passed" else 0
    if question_of(response):
        schema = " --schema FILE" if "text" in response else ""
        complain(one_line(f"To answer: fumehood run --session {metadata['session_id']}{schema} --answer TEXT"))
        return QUESTION
    if status == "incomplete":
        limit = f" ({metadata['fumehood_limit']})" if "fumehood_limit" in metadata else ""
        complain(f"The task stopped early: {(response.get('incomplete_details') or {}).get('reason')}{limit}.")
        return INCOMPLETE
    error = response.get("error")
    if error and error["code"] == "fumehood_invalid_answer":
        typed.report(f"The agent gave no valid answer ({error['code']}):", error["detail"]["violations"])
        return FAILED
    complain(f"The task failed: {error['message']} ({error['code']})" if error else f"The task was {status}.")
    return FAILED


def _report(check: Json) -> None:
    lines = check["output"].splitlines()
    shown = lines[-(TOOL_LINES if check["status"] == "passed" else CHECK_LINES) :]
    if check["status"] != "not_run":
        complain(one_line(f"> check: {check['command']}"))
    for line in ([f"({len(lines) - len(shown)} earlier lines: --json has them)"] if shown != lines else []) + shown:
        complain(f"  | {one_line(line)}")
    outcomes = {"passed": "passed", "not_run": "was not run", "stopped": "was stopped"}
    outcome = outcomes.get(check["status"], f"failed with exit code {check['exit_code']}")
    complain(f"The check {outcome}.")


def _follow(api: Api, task: Json, with_text: bool) -> tuple[Json, bool]:
    def show(event: Json) -> None:
        display.show(event)
        match event:
            case {"type": "response.output_item.added", "item": {"type": "fumehood_approval_request"} as request}:
                display.end_line()
                reviewing.attend(api, request)
            case {"type": "response.output_item.done", "item": {"type": "fumehood_approval_request"} as request}:
                display.end_line()
                complain(reviewing.outcome(request))
            case {"type": "response.output_item.done", "item": {"type": "fumehood_correction"} as correction}:
                typed.report("The answer was refused, and the agent is asked again:", correction["violations"])
            case {"type": "response.output_item.done", "item": {"type": "input_request"} as question} if is_typed:
                complain(question["prompt"])
                for option in question.get("options", ()):
                    complain(one_line(f"- {option['id']}: {option['label']}"))

    is_typed = "text" in task
    display = Display(with_text=with_text and not is_typed)
    follower = Follower(api, show, display.note)
    return follower.run(task), follower.interrupted


def with_files(task: Json, parts: list[Json]) -> Json:
    """In the task's own message, because a server takes any earlier one for history."""
    [item] = task["input"]
    if "role" in item:
        return task | {"input": [item | {"content": [*item["content"], *parts]}]}
    return task | {"input": [item, {"role": "user", "content": parts}]} if parts else task


def _ask(question: Json) -> str | None:
    options = " / ".join(option["id"] for option in question.get("options") or ())
    try:
        if question["kind"] == "secret":
            return getpass.getpass("Answer (hidden): ")
        print(one_line(f"Answer [{options}]: " if options else "Answer: "), end="", file=sys.stderr, flush=True)
        return input()
    except (EOFError, KeyboardInterrupt):
        complain("")
        return None
