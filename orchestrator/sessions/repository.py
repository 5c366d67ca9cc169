"""A session's repository: judged when its task is admitted, and brought in by git in the sandbox."""

import re
from itertools import chain

from pydantic import BaseModel

from orchestrator.gateway import advice
from orchestrator.gateway.addresses import listed
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.origins.rules import Place
from orchestrator.pool import failures
from orchestrator.pool.blueprint import Blueprint
from orchestrator.pool.live import LiveSandbox
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.repository import RepositorySource, ssh_remote
from orchestrator.protocol.validation import invalid
from orchestrator.sandbox.client import file_header
from orchestrator.sandbox.commands import Tail, run_command
from orchestrator.sessions.attachments import Attached
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.store import sessions
from orchestrator.store.blobs import Blobs
from orchestrator.store.tables import FileRow, SessionRow
from orchestrator.workspace.listing import CheckpointError
from orchestrator.workspace.restore import send_records
from sandbox_agent import layout

_UPLOAD = f"{layout.WORKSPACE}/.fumehood-upload"
_RECEIVER = f"{layout.AGENT_DIR}/sandbox_agent/receive_repository.py"
_TOO_LARGE = "it does not fit in the workspace (sandbox.workspace_bytes, sandbox.workspace_files)"


class Repository(BaseModel):
    """What to bring in before the first turn: `url` or `upload`."""

    url: str = ""
    upload: Attached | None = None
    ref: str = ""
    submodules: bool = True


class RepositoryError(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The repository could not be brought in: {cause.rstrip('.')}.")


def admit(source: RepositorySource, upload: FileRow | None, grant: Grant, limits: SandboxSettings) -> Repository:
    planned = Repository(ref=source.ref or "", submodules=source.submodules)
    if upload is None:
        planned.url = _allowed(source.url or "", grant)
    elif upload.size > limits.workspace_bytes:
        message, detail = str(RepositoryError(_TOO_LARGE)), {"max_bytes": limits.workspace_bytes}
        raise UhpError("file_too_large", message, param="fumehood_repository.file_id", detail=detail)
    else:
        planned.upload = Attached.of(upload)
    return planned


def has_arrived(session: SessionRow) -> bool:
    return "base" in (session.repository or {})


def require_arrived(session: SessionRow) -> None:
    if session.repository and not has_arrived(session):
        raise UhpError("fumehood_repository_missing", "The session's repository never came in: start a new session.")


async def bring_in(blobs: Blobs, live: LiveSandbox, blueprint: Blueprint, repository: Repository) -> None:
    """Raises `RepositoryError`. The checkpoint that it takes is where the session's patch starts."""
    sandbox, printed = live.sandbox, Tail(4000)
    await live.reset(blueprint, {}, resume=False)
    # An earlier try may have been cut short.
    await run_command(sandbox, ("find", layout.WORKSPACE, "-mindepth", "1", "-delete"), {}, printed.add)
    if upload := repository.upload:
        content = blobs.read(upload.owner, upload.blob, upload.offset, upload.size)
        await send_records(sandbox, chain([file_header(_UPLOAD, upload.size)], content))
    arguments = (layout.WORKSPACE, repository.url or _UPLOAD, repository.ref, "yes" if repository.submodules else "")
    code = await run_command(sandbox, ("python3", "-IS", _RECEIVER, *arguments), blueprint.setup.env, printed.add)
    if code:
        exhausted = failures.exhaustion(await sandbox.status())
        is_full = "No space left on device" in printed.text
        raise RepositoryError(_TOO_LARGE if is_full else exhausted.message if exhausted else printed.last_words(600))
    commit = found[0] if (found := re.fullmatch(r"[0-9a-f]{40,64}", printed.text.strip())) else None
    try:
        await live.files.save(pin=True, also=lambda tx: sessions.set_base(tx, live.files.session_id, commit))
    except CheckpointError as error:
        raise RepositoryError(str(error)) from None


def _allowed(url: str, grant: Grant) -> str:
    try:
        if remote := ssh_remote(url):
            named = (origin for origin in grant.rules.git_origins() if origin.host == remote[0].lower())
            url = f"{next(named, f'https://{remote[0]}')}/{remote[1]}"
        place = Place.of(url.rstrip("/"))
    except ValueError as error:
        raise invalid("fumehood_repository.url", f"fumehood_repository.url is not valid: {error}.") from None
    _, host, port = place.origin
    match = grant.rules.match("POST", place.joined("/git-upload-pack"))
    is_open = not grant.rules.inspects(host, port) and listed(grant.policy.hosts, host, port)
    if not (match or is_open):
        raise UhpError(
            "fumehood_repository_refused",
            f"No git rule of the egress policy '{grant.policy_name}' allows {place}.",
            param="fumehood_repository.url",
            detail={"allow_with": advice.to_fetch(grant, place)},
        )
    return str(place)
