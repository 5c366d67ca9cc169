"""A session's workspace as its last checkpoint has it: its changes, its tree and any one file."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from orchestrator.api import uses
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.downloads import AnyFile, Download, attachment, memory_for
from orchestrator.api.listings import JsonStream, PageSize
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import JSON, Content, Route
from orchestrator.api.sessions import session_for
from orchestrator.protocol import encoding
from orchestrator.protocol.answers.files import Changes, Workspace, WorkspaceEntry
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.store.database import Transaction
from orchestrator.store.responses import find_response
from orchestrator.store.sessions import Reach, find_session
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.workspace import artifacts, changes, manifest, patch, review
from orchestrator.workspace.batches import batched, in_lists
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.hunks import CONTEXT_LINES
from orchestrator.workspace.ignores import Budget, TooMuchWork
from orchestrator.workspace.manifest import Entry, Index, Snapshot
from sandbox_agent import records

router = APIRouter(tags=["sessions"], dependencies=[Depends(refuse_unknown)], route_class=Route)


@router.get("/v1/sessions/{session_id}/diff")
async def read_diff(
    caller: MayWork, blobs: uses.Blobs, session_id: str, turn: str = "", since: str = "", until: str = ""
) -> Annotated[Download, Content("text/x-diff")]:
    """What has changed since the repository came in, or with none since the start.

    `turn`, `since` and `until` each take a response's id.
    """
    snapshots, compare = await _comparison(caller, blobs, session_id, turn, since, until)
    read, limits = partial(manifest.content, blobs, session_id), caller.allowance.limits

    def write() -> Iterator[bytes]:
        yield from patch.write(compare(), read, limits.diff_text_bytes)

    return attachment(caller, write(), f"{session_id}.patch", {}, trees=snapshots)


@router.get("/v1/sessions/{session_id}/changes")
async def list_changes(
    caller: MayWork,
    blobs: uses.Blobs,
    session_id: str,
    turn: str = "",
    since: str = "",
    until: str = "",
    path: str = "",
    context: Annotated[int, Query(ge=0, le=patch.MAX_TEXT_LINES)] = CONTEXT_LINES,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: PageSize = 300,
) -> Annotated[Download, Content(JSON, Changes)]:
    """The same as the patch, by file. With `path`, only that file. `context` is in lines on each side of a change."""
    snapshots, compare = await _comparison(caller, blobs, session_id, turn, since, until)
    read, limits = partial(manifest.content, blobs, session_id), caller.allowance.limits
    wanted = artifacts.path_of(path)

    def write() -> Iterator[bytes]:
        found = compare().of(wanted) if path else compare()
        page = found.page(offset, limit)
        files = review.described(page, read, limits.diff_text_bytes, context, is_brief=not path)
        document: Changes = {"total": len(found), "files": ([file] for file in files)}
        yield from batched(piece.encode() for piece in encoding.pieces(document))

    return attachment(caller, write(), f"{session_id}.json", {}, trees=snapshots)


@router.get("/v1/sessions/{session_id}/workspace")
async def list_workspace(
    caller: MayWork, blobs: uses.Blobs, session_id: str, folder: str = "", before: str = ""
) -> JsonStream[Workspace]:
    """All that is below `folder`, parents first. A folder such as node_modules is listed only when it is named.

    With `before`, a response's id, it is the workspace as that turn found it.
    """
    session = await session_for(caller, session_id)
    turn = await caller.read(lambda tx: _turn(tx, caller.reach, session, before, "before")) if before else None
    snapshot = snapshot_of(turn.workspace_before) if turn else _latest(session)
    prefix = f"{folder.strip('/')}/".lstrip("/")

    def entries() -> Iterator[WorkspaceEntry]:
        for entry in manifest.load(blobs, session_id, snapshot):
            if (name := artifacts.filename(entry.path)).startswith(prefix):
                *folders, last = name[len(prefix) :].encode().split(b"/")
                if artifacts.NOT_ARTIFACTS.isdisjoint(folders):
                    yield _entry_json(name, entry, is_closed=last in artifacts.NOT_ARTIFACTS)

    await caller.allowance.downloads.take(caller.visit, memory_for([snapshot]))
    return JsonStream(caller, lambda: {"entries": in_lists(entries())})


@router.get("/v1/sessions/{session_id}/workspace/{path:path}")
async def download_workspace_file(caller: MayWork, blobs: uses.Blobs, session_id: str, path: str) -> AnyFile:
    snapshot = _latest(await session_for(caller, session_id))

    def read() -> Iterator[bytes]:
        if not (entry := Index(blobs, session_id, snapshot).get(artifacts.path_of(path))) or not entry.has_content:
            raise UhpError("file_not_found", "The workspace has no such file.", param="path")
        yield from manifest.content(blobs, session_id, entry)

    return attachment(caller, read(), path, {}, trees=[snapshot])


async def _comparison(
    caller: Caller, blobs: uses.Blobs, session_id: str, turn: str, since: str, until: str
) -> tuple[tuple[Snapshot, ...], Callable[[], changes.Comparison]]:
    """The trees that it needs, and a function that blocks."""
    if turn and (since or until):
        raise invalid("turn", "turn cannot go with since or until.")
    snapshots = await caller.read(lambda tx: _range(tx, caller.reach, session_id, turn, since, until))
    caller.session_id = session_id

    def compare() -> changes.Comparison:
        indexes = {snapshot: Index(blobs, session_id, snapshot) for snapshot in set(snapshots)}
        base, before, after = (indexes[snapshot] for snapshot in snapshots)
        try:
            return changes.between(base, before, after, Budget(caller.allowance.limits.ignore_steps))
        except TooMuchWork:
            message = "The workspace's .gitignore files take too long to apply (limits.ignore_steps)."
            raise UhpError("fumehood_diff_unavailable", message) from None

    return snapshots, compare


def _latest(session: SessionRow) -> Snapshot:
    return snapshot_of(session.workspace if session.status == "in_progress" else session.turn_workspace)


def _range(
    tx: Transaction, reach: Reach, session_id: str, turn: str, since: str, until: str
) -> tuple[Snapshot, Snapshot, Snapshot]:
    """The repository as it came in, and the two ends of the patch."""
    session = find_session(tx, reach, session_id)
    if session.repository and "base" not in session.repository:
        raise UhpError("fumehood_diff_unavailable", "The session's repository has not come in.")
    before = base = snapshot_of(session.repository and session.repository["base"])

    if turn:
        row = _turn(tx, reach, session, turn, "turn")
        return base, snapshot_of(row.workspace_before), snapshot_of(row.workspace)
    if since:
        before = snapshot_of(_turn(tx, reach, session, since, "since").workspace)
    return base, before, snapshot_of(_turn(tx, reach, session, until, "until").workspace) if until else _latest(session)


def _turn(tx: Transaction, reach: Reach, session: SessionRow, response_id: str, param: str) -> ResponseRow:
    row = find_response(tx, reach, response_id, param=param, whole=False)
    if row.session_id != session.id:
        raise UhpError("response_not_found", "The session has no such turn.", param=param)
    if row.workspace is None or (param in ("turn", "before") and row.workspace_before is None):
        raise UhpError("fumehood_diff_unavailable", "That turn has no checkpoint of its own.", param=param)
    return row


def _entry_json(name: str, entry: Entry, *, is_closed: bool) -> WorkspaceEntry:
    if entry.kind == records.FOLDER:
        return {"path": name, "type": "folder", "listed": not is_closed}
    if entry.kind == records.SYMLINK:
        return {"path": name, "type": "link", "target": artifacts.filename(entry.target)}
    is_executable = bool(entry.mode & 0o100)
    return {
        "path": name,
        "type": "file",
        "bytes": entry.size,
        "executable": is_executable,
        "sha256": entry.digest.hex(),
    }
