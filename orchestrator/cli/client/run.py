"""fumehood run"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.options import HarnessOption, Overwrite, SessionOption, Url, connected
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, say_json


def run(
    text: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or - to read it from standard input.")],
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", exists=True, dir_okay=False, help="Put a file in the workspace. Repeatable."),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save the session's files in this folder.")] = None,
    overwrite: Overwrite = False,
    harness: HarnessOption = None,
    model: Annotated[str | None, typer.Option(help="Default: the harness's own.")] = None,
    latest: Annotated[bool, typer.Option("--continue", "-c", help="Continue the session that was used last.")] = False,
    session: SessionOption = None,
    branch: Annotated[bool, typer.Option("--branch", help="Continue in a copy of the session.")] = False,
    answer: Annotated[bool, typer.Option("--answer", help="TASK answers the session's question.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a task and watch it. Ctrl-C cancels it."""
    from orchestrator.cli.client import task, transfers
    from orchestrator.cli.client.connection import v1

    if (branch or answer) and not (latest or session is not None):
        raise typer.BadParameter("--branch and --answer need --continue or --session.")
    text = _read_task(text)
    with connected(url, config) as api:
        folder = out and Folder(out, overwrite=overwrite)  # Before the task, which may cost money.
        request: dict[str, Any] = {"input": [{"role": "user", "content": [{"type": "input_text", "text": text}]}]}
        harness_id = None if harness is None else find_harness(api, harness)["id"]
        request |= {"metadata": {"harness_id": harness_id}} if harness_id else {}
        request |= {"model": model} if model else {}
        request |= {"branch": True} if branch else {}
        if latest or session is not None:
            session_id = task.latest_session(api, harness_id) if session is None else session.strip()
            previous = request["previous_response_id"] = task.last_response_id(api, session_id)
            if answer:
                request["input"] = task.answer_to(task.question_of(api.call("GET", v1("responses", previous))), text)
        response, interrupted = task.converse(api, request, files or [], with_text=not as_json)
        if as_json:
            say_json(response)
        code = task.verdict(response)
        if folder and transfers.download_session(api, response["metadata"]["session_id"], folder)[1]:
            code = code or task.FAILED
    raise typer.Exit(task.INTERRUPTED if interrupted else code)


def _read_task(argument: str) -> str:
    try:
        if argument != "-":
            return argument.encode().decode()
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError:
        raise Failure("The task is not UTF-8 text. Send other data with --file.") from None
