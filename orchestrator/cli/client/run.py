"""fumehood run"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.client.approvals import AskBefore, OtherPerson, rules_from
from orchestrator.cli.client.environments import find_environment
from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.memories import find_memory
from orchestrator.cli.client.options import (
    EffortOption,
    EnvironmentOption,
    HarnessOption,
    MaxSteps,
    Overwrite,
    SessionOption,
    Timeout,
    Url,
    connected,
    given,
    read_text,
)
from orchestrator.cli.client.usage import MaxCost
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say_json


def run(
    text: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or - to read it from standard input.")],
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", exists=True, help="Put a file or a folder in the workspace. Repeatable."),
    ] = None,
    repo: Annotated[str | None, typer.Option(metavar="PATH|URL", help="Work on this git repository.")] = None,
    ref: Annotated[str | None, typer.Option(help="The branch, tag or commit of a URL.")] = None,
    submodules: Annotated[bool, typer.Option(help="Clone a URL's submodules too.")] = True,
    check: Annotated[str | None, typer.Option(metavar="CMD", help="Run this afterwards; exit 5 if it fails.")] = None,
    schema: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Answer in JSON that fits this schema, and print only that."),
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Apply the changes to the checkout, if all went well.")
    ] = False,
    ask_before: AskBefore = None,
    other_person: OtherPerson = False,
    environment: EnvironmentOption = None,
    memory: Annotated[
        str | None, typer.Option(help='The default memory of a new session, by id or path. "" for none.')
    ] = None,
    timeout: Timeout = None,
    max_steps: MaxSteps = None,
    max_cost: MaxCost = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save the session's files in this folder.")] = None,
    overwrite: Overwrite = False,
    harness: HarnessOption = None,
    model: Annotated[str | None, typer.Option(help="Default: the harness's own.")] = None,
    effort: EffortOption = None,
    latest: Annotated[bool, typer.Option("--continue", "-c", help="Continue the session that was used last.")] = False,
    session: SessionOption = None,
    branch: Annotated[bool, typer.Option("--branch", help="Continue in a copy of the session.")] = False,
    answer: Annotated[bool, typer.Option("--answer", help="TASK answers the session's question.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a task and watch it. Ctrl-C cancels it."""
    from orchestrator.cli.client import following, repository, task, transfers, typed
    from orchestrator.cli.client.connection import v1
    from orchestrator.cli.client.downloading import Download

    continues, files = latest or session is not None, files or []
    if (branch or answer) and not continues:
        raise typer.BadParameter("--branch and --answer need --continue or --session.")
    if apply and repo is None and not continues:
        raise typer.BadParameter("--apply needs --repo, or a session to continue.")
    if ref is not None and (continues or not (repo and repository.is_url(repo))):
        raise typer.BadParameter("--ref is for a URL in a new session. A checkout comes as it is.")
    rules, text = rules_from(ask_before or [], other_person), read_text(text, "task")
    text_options = typed.text_options(schema) if schema else None
    checkout = repository.checkout_for(repo) if apply else None
    with connected(url, config) as api, ExitStack() as uploads:
        following.be_patient(api)
        folder = out and Folder(out, overwrite=overwrite)  # Before the task, which may cost money.
        if repo is not None or apply or check is not None:
            api.require("fumehood_check" if check is not None else "fumehood_repository", "take repositories or checks")
        if rules:
            api.require("fumehood_approvals", "have approvals")
        if schema:
            api.require("fumehood_typed_answers", "give typed answers")
        if max_cost is not None:
            api.require("fumehood_costs", "take a budget in money")
        if memory is not None:
            api.require("memories", "have memories")
        metadata = {
            "harness_id": None if harness is None else find_harness(api, harness)["id"],
            "environment": environment and find_environment(api, environment)["id"],
            "memory": memory and find_memory(api, memory)["id"],
        }
        request = given(
            input=[{"role": "user", "content": [{"type": "input_text", "text": text}]}],
            metadata=given(**metadata) or None,
            model=model or None,
            reasoning={"effort": effort.strip().lower()} if effort else None,
            text=text_options,
            branch=branch or None,
            timeout_seconds=timeout,
            max_step=max_steps,
            fumehood_max_cost_usd=max_cost,
            fumehood_check=check,
            fumehood_approvals=rules,
        )
        if continues:
            session_id = task.latest_session(api, metadata["harness_id"]) if session is None else session.strip()
            found = api.call("GET", v1("sessions", session_id))
            if (apply or repo is not None) and "fumehood_repository" not in found:
                raise Failure("That session has no repository. One comes in only with a session's first task.")
            if environment is None and found.get("environment"):
                request["metadata"] = given(**metadata | {"environment": found["environment"]})
            previous = request["previous_response_id"] = task.last_response_id(api, session_id)
            if answer:
                request["input"] = task.answer_to(task.question_of(api.call("GET", v1("responses", previous))), text)
        elif repo is not None:
            request["fumehood_repository"] = repository.field(api, repo, ref, submodules, uploads)
        request = task.with_files(request, [transfers.attach(api, path, uploads) for path in files])
        response, interrupted = task.converse(api, request, uploads, with_text=not as_json)
        if as_json:
            say_json(response)
        elif schema:
            typed.print_answer(response)
        code, session_id = task.verdict(response), response["metadata"]["session_id"]
        code = task.INTERRUPTED if interrupted else code
        if checkout and not code:
            code = 0 if repository.apply(api, session_id, response["id"], checkout) else task.FAILED
        elif (checkout or repo) and (response.get("error") or {}).get("code") != "fumehood_repository_failed":
            complain(one_line(f"Nothing was applied. For the changes: fumehood sessions diff {session_id}"))
        if folder and Download(api, session_id, folder).save(response["id"], transfers.attached_names(files))[1]:
            code = code or task.FAILED
    raise typer.Exit(code)
