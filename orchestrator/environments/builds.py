"""Builds: a snapshot of the source has its dependencies installed in a sandbox, and is stored as a version."""

import asyncio
from collections.abc import Iterator, Mapping

import structlog
from pydantic import BaseModel, TypeAdapter, ValidationError

from orchestrator.environments.jobs import Job, JobFailed, Jobs
from orchestrator.environments.source import drop_unneeded_blobs
from orchestrator.harnesses.mounting import find_environment, mount_path
from orchestrator.protocol.errors import UhpError
from orchestrator.store import charges, environments
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import BuildRow, EnvironmentRow, Json
from orchestrator.tenants.actors import Action, Actor
from orchestrator.tenants.budgets import Account
from orchestrator.workspace import manifest
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry
from orchestrator.workspace.restore import entry_records

log = structlog.get_logger()

MAX_LOG_BYTES = 200_000
MAX_PACKAGES = 5000
MANIFESTS = ("requirements.txt", "pyproject.toml", "package.json", "setup.sh")
NOT_COPIED = frozenset(b".venv venv node_modules __pycache__ .pnpm-store .cache".split())

_PYTHON = """python3 -m venv .venv
if [ -f requirements.txt ]; then .venv/bin/pip install --progress-bar off -r requirements.txt; fi
if [ -f pyproject.toml ]; then .venv/bin/pip install --progress-bar off .; fi
if [ $# -gt 0 ]; then .venv/bin/pip install --progress-bar off -- "$@"; fi"""
_NODE = """if [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then npm ci
elif [ -f package.json ]; then npm install; fi
if [ $# -gt 0 ]; then npm install --prefix . -- "$@"; fi"""
# As a Windows editor saves it, the script would put a carriage return at the end of every last argument.
_SETUP = r"""sed '1s/^\xEF\xBB\xBF//; s/\r$//' setup.sh > "$TMPDIR/setup.sh"
PATH="$PWD/.venv/bin:$PWD/node_modules/.bin:$PATH" bash -ec '. "$TMPDIR/setup.sh"' ./setup.sh"""
_INSTALLED = {
    "pip": "if [ -x .venv/bin/pip ]; then .venv/bin/pip list --format=json 2>/dev/null; else echo []; fi",
    "npm": "if [ -d node_modules ]; then npm query --prefix . ':root > *' 2>/dev/null; else echo []; fi",
}


class _Package(BaseModel, str_max_length=300):
    name: str
    version: str = ""


def require_idle(tx: Transaction, row: EnvironmentRow) -> None:
    if (latest := environments.build(tx, row, row.latest_version)) and latest.status == "building":
        raise UhpError("environment_busy", "A build of this environment is running: wait for it to end.")


class Builds:
    def __init__(self, store: Store, accounts: Mapping[str, Account], jobs: Jobs) -> None:
        self._store = store
        self._accounts = accounts
        self._jobs = jobs
        self._running: list[asyncio.Task[None]] = []

    async def start(self, action: Action, environment_id: str) -> BuildRow:
        store, tenant = self._store, action.tenant
        account = self._accounts[tenant]

        def begin(tx: Transaction) -> tuple[EnvironmentRow, BuildRow]:
            row = find_environment(tx, tenant, environment_id)
            require_idle(tx, row)
            self._jobs.image(row.base)
            self._jobs.policy(tenant, row.egress)
            account.require_room_in(tx)
            account.require_storage_in(tx)
            build = environments.start_build(tx, row, store.boot)
            action.append(tx, row.id)
            return row, build

        with self._jobs.counted(tenant) as count:
            row, build = await store.db.write(begin)
            task = asyncio.create_task(_Build(self._jobs, store, account, row, build).run(action.actor))
            held = count.pop_all()
        self._running.append(task)
        task.add_done_callback(self._running.remove)
        task.add_done_callback(lambda _: held.close())
        return build

    async def close(self) -> None:
        """The next server, or another replica, marks them as failed."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class _Build:
    def __init__(self, jobs: Jobs, store: Store, account: Account, row: EnvironmentRow, build: BuildRow) -> None:
        self._jobs = jobs
        self._store = store
        self._account = account
        self._row = row
        self._build = build
        self._log = bytearray()

    async def run(self, actor: Actor) -> None:
        row, seconds = self._row, self._jobs.settings.limits.build_seconds
        outcome: Json
        try:
            async with self._jobs.sandbox(
                actor, seconds, mount_path(row.slug), base=row.base, policy=row.egress
            ) as job:
                outcome = await self._steps(job)
        except (JobFailed, UhpError, StoreUnavailable) as error:
            outcome = {"status": "failed", "error": str(error)}
        except Exception:
            log.exception("a build failed", environment=row.id)
            outcome = {"status": "failed", "error": "The server failed while building."}
        while True:
            try:
                garbage = await self._store.db.write(lambda tx: self._finish(tx, outcome))
            except StoreUnavailable:
                await asyncio.sleep(1)
            else:
                await asyncio.to_thread(self._store.blobs.remove, row.id, garbage)
                return

    async def _steps(self, job: Job) -> Json:
        row, blobs = self._row, self._store.blobs
        await self._enter("copying files")
        entries = await asyncio.to_thread(lambda: list(self._copied()))
        present = _manifests(entries)
        await job.send(entry_records(blobs, row.id, mount_path(row.slug), entries))
        pip, npm = row.declared.get("pip", []), row.declared.get("npm", [])
        for stage, needed, script, specs in (
            ("python packages", pip or present & {"requirements.txt", "pyproject.toml"}, _PYTHON, pip),
            ("node packages", npm or "package.json" in present, _NODE, npm),
            ("setup.sh", "setup.sh" in present, _SETUP, []),
        ):
            if needed:
                await self._enter(stage)
                await job.run(f'The step "{stage}"', script, *specs, on_output=self._note)
        await self._enter("finishing")
        packages = [package for manager in _INSTALLED for package in await _installed(job, manager)]
        content = await job.capture(row.id)
        sizes = await asyncio.to_thread(
            lambda: [e.size for e in manifest.load(blobs, row.id, content) if e.has_content]
        )
        return {
            "status": "ready",
            "content": content.model_dump(),
            "packages": packages,
            "files": len(sizes),
            "size": sum(sizes),
        }

    def _copied(self) -> Iterator[Entry]:
        for entry in manifest.load(self._store.blobs, self._row.id, snapshot_of(self._build.source)):
            parts = entry.path.split(b"/")
            if NOT_COPIED.isdisjoint(parts[:-1] if entry.has_content else parts):
                yield entry

    def _note(self, output: bytes) -> None:
        self._log += output
        if len(self._log) > MAX_LOG_BYTES:
            self._log[: len(self._log) - MAX_LOG_BYTES + 100] = b"[earlier output left out]\n"

    async def _enter(self, stage: str) -> None:
        self._note(f"== {stage}\n".encode())
        row, version, text = self._row, self._build.version, self._log_text()
        await self._store.db.write(lambda tx: environments.change_build(tx, row.id, version, stage=stage, log=text))

    def _log_text(self) -> str:
        return self._log.decode(errors="replace").replace("\0", "\ufffd")

    def _finish(self, tx: Transaction, outcome: Json) -> list[str]:
        account = self._account
        size, unneeded = len(self._log) + charges.size_of(outcome), ()
        if (made := outcome.get("content")) and size + made["size"] > account.storage_left_in(tx):
            unneeded, outcome = made["packs"], {"status": "failed", "error": str(account.storage_refusal())}
        charges.add(tx, account.name, self._row.id, "builds", size)
        build = environments.end_build(tx, self._row.id, self._build.version, **outcome, log=self._log_text())
        row = environments.change(tx, self._row.id, **({"version": build.version} if build.status == "ready" else {}))
        if (content := snapshot_of(build.content)).packs:
            environments.add_blobs(tx, row, {content.packs[0]: content.size})
        return [*drop_unneeded_blobs(tx, row), *unneeded]


def _manifests(entries: list[Entry]) -> set[str]:
    names = {entry.path.decode(errors="replace") for entry in entries if entry.has_content and b"/" not in entry.path}
    for name in names:
        if (meant := name.strip().lower()) in MANIFESTS and meant not in names:
            raise JobFailed(f'"{name}" would be passed over: name it {meant}.')
    return names.intersection(MANIFESTS)


async def _installed(job: Job, manager: str) -> list[Json]:
    printed = await job.output(f"Listing the {manager} packages", _INSTALLED[manager])
    try:
        packages = TypeAdapter(list[_Package]).validate_json(printed)
    except ValidationError:
        raise JobFailed(f"{manager} did not list what it had installed.") from None
    return [{"manager": manager, **package.model_dump()} for package in packages[:MAX_PACKAGES]]
