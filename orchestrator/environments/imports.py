"""Bringing an archive or a git repository into an environment's source. A failed import changes nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from importlib import resources
from itertools import chain

from msgspec.structs import replace
from pydantic import BaseModel, ValidationError

from orchestrator.environments import source
from orchestrator.environments.jobs import Job, JobFailed, Jobs
from orchestrator.environments.source import Sources
from orchestrator.protocol.environment import Repository, refusal
from orchestrator.sandbox.client import file_header
from orchestrator.store.tables import EnvironmentRow, Json
from orchestrator.tenants.actors import Action
from orchestrator.workspace import manifest
from orchestrator.workspace.manifest import Entry
from sandbox_agent import layout, records

IMPORT_SECONDS = 600
_ARCHIVE = f"{layout.WORKSPACE}/archive"
# Nothing listens in this sandbox, so policy judges loopback too. Git's static HTTP protocol has no shallow clones.
_CLONE = """export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=http:https no_proxy= NO_PROXY=
clone() { git clone --quiet --single-branch --separate-git-dir="$TMPDIR/git" ${REF:+--branch="$REF"} "$@" -- "$URL" .; }
URL=$1 REF=$2
clone --depth=1 2>/dev/null || clone
rm .git"""


class _Unpacked(BaseModel):
    skipped: int = 0
    too_large: bool = False
    error: str = ""


async def import_archive(
    jobs: Jobs, sources: Sources, action: Action, row: EnvironmentRow, blob: str, size: int, *, replace: bool
) -> Json:
    blobs, limits = jobs.blobs, jobs.settings.sandbox

    async def unpack(job: Job) -> int:
        await job.send(chain([file_header(_ARCHIVE, size)], blobs.read(row.id, blob, 0, size)))
        script = await asyncio.to_thread((resources.files(__package__) / "unpack.py").read_text)
        bounds = str(limits.workspace_bytes), str(limits.workspace_files)
        printed = await job.output("Unpacking", 'python3 -I -W ignore -c "$@"', script, _ARCHIVE, *bounds)
        try:
            unpacked = _Unpacked.model_validate_json(printed)
        except ValidationError:
            raise JobFailed("Unpacking gave no result.") from None
        if unpacked.too_large or "No space left" in unpacked.error:
            raise source.too_large(limits.workspace_bytes, limits.workspace_files)
        if unpacked.error:
            raise JobFailed(f"The body is not a ZIP or a tar archive that can be unpacked: {unpacked.error}.")
        return unpacked.skipped

    return await _import(jobs, sources, action, row, unpack, replace=replace, unwrap=True)


async def import_repository(
    jobs: Jobs, sources: Sources, action: Action, row: EnvironmentRow, git: Repository, *, replace: bool
) -> Json:
    async def clone(job: Job) -> int:
        await job.output("git clone", _CLONE, git.url, git.ref)
        return 0

    return await _import(jobs, sources, action, row, clone, replace=replace, unwrap=False)


async def _import(
    jobs: Jobs,
    sources: Sources,
    action: Action,
    row: EnvironmentRow,
    fill: Callable[[Job], Awaitable[int]],
    *,
    replace: bool,
    unwrap: bool,
) -> Json:
    try:
        with jobs.counted(row.tenant):
            async with jobs.sandbox(action.actor, IMPORT_SECONDS, base=row.base, policy=row.egress) as job:
                skipped = await fill(job)
                snapshot = await job.capture(row.id)
    except JobFailed as failure:
        raise refusal(str(failure)) from None
    found = await asyncio.to_thread(lambda: list(manifest.load(jobs.blobs, row.id, snapshot)))
    entries = [entry for entry in found if entry.kind in (records.FILE, records.FOLDER)]
    skipped += len(found) - len(entries)
    entries = _unwrapped(entries) if unwrap else entries

    def change(tree: Iterable[Entry]) -> Iterable[Entry]:
        return source.with_entries(() if replace else tree, entries)

    row = await sources.edit(action, row.id, change, (snapshot.packs[0], snapshot.size) if snapshot.packs else None)
    return {
        "written": sum(entry.has_content for entry in entries),
        "skipped": skipped,
        "count": row.files,
        "bytes": row.size,
    }


def _unwrapped(entries: list[Entry]) -> list[Entry]:
    top = [entry for entry in entries if b"/" not in entry.path]
    if len(top) != 1 or top[0].kind != records.FOLDER:
        return entries
    return [replace(entry, path=entry.path.partition(b"/")[2]) for entry in entries if entry is not top[0]]
