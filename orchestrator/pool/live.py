"""What is in a running sandbox: perhaps a CLI, perhaps a session's files."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict

import structlog

from orchestrator.adapters import new_adapter
from orchestrator.gateway import Gateway
from orchestrator.pool.access import Access
from orchestrator.pool.blueprint import Blueprint, Kind
from orchestrator.pool.cli import Cli, CliError, CliExited, CliState
from orchestrator.pool.files import SessionFiles
from orchestrator.pool.furnishing import furnish
from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Handle, LinkOptions, Sandbox, SandboxLost
from orchestrator.sandbox.connection import Stream
from orchestrator.sandbox.engine import Engine, Mount
from orchestrator.settings.bases import ALWAYS_REBUILT, Profile
from orchestrator.settings.server import Settings
from orchestrator.store import sandboxes, sessions
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.audit import Audit, Recorder
from orchestrator.tenants.budgets import Account
from orchestrator.workspace.checkpoint import TRANSFER_SECONDS, Checkpointer
from orchestrator.workspace.listing import CheckpointError
from sandbox_agent import layout

log = structlog.get_logger()

SPOOL_SLACK_BYTES = 4 << 20


class LiveSandbox:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        engine: Engine,
        gateway: Gateway,
        audit: Audit,
        account: Account,
        handle: Handle,
        epoch: int,
        on_lost: Callable[["LiveSandbox"], None],
    ) -> None:
        options = LinkOptions(epoch, settings.sandbox.abandoned_after_seconds, settings.sandbox.engine_grace_seconds)
        self.sandbox = Sandbox(engine, handle, options, self._serve, self._lost)
        self.access = Access(audit, account.name, self.sandbox)
        self.tenant = account.name
        self.kind: Kind | None = None  # What it was warmed for.
        self.blueprint: Blueprint | None = None
        self.cli: Cli | None = None
        self.gone = asyncio.Event()  # Lost, removed, or left to another server.
        self.variables: dict[str, str] = {}  # For a command, as its last rights had them.
        self.sweeps = 0  # How often all its processes have been ended.
        self._settings = settings
        self._store = store
        self._gateway = gateway
        self._audit = audit
        self._account = account
        self._on_lost = on_lost
        # Set only once the session's files are all here: a checkpoint taken earlier would lose the rest.
        self._files: SessionFiles | None = None
        self._profile: Profile | None = None  # Of the session's base.
        self._starting: asyncio.Task[None] | None = None
        self._warming: asyncio.Task[str] | None = None
        self._conversation: str | None = None
        self._resumes = False  # Its CLI was started to go on with a conversation.
        self._opened = False
        self._was_dismissed = False
        self._is_swept = False  # Nothing runs in it.

    @property
    def session_id(self) -> str | None:
        return self._files.session_id if self._files else None

    @property
    def files(self) -> SessionFiles:
        assert self._files
        return self._files

    @property
    def conversation(self) -> str | None:
        if self.cli and self.cli.adapter.broken:
            return None  # It cannot be resumed, so the next turn starts afresh from the stored text.
        return (self.cli and self.cli.adapter.conversation) or self._conversation

    def start(self, mount: Mount | None) -> None:
        self._starting = asyncio.create_task(self.sandbox.start(mount))

    async def started(self) -> None:
        """Raises `EngineError`."""
        if self._starting:
            await asyncio.shield(self._starting)

    async def warm_up(self, kind: Kind) -> str:
        """Does all that can be done before the session is known. Returns why it failed, if it did."""
        self.kind, self._warming = kind, asyncio.create_task(self._warm_up(kind))
        return await asyncio.shield(self._warming)

    def adopt(self, session: SessionRow, cli: CliState | None) -> None:
        self._move_in(session, self._checkpointer(session))
        self._opened = True
        self.sandbox.adopt()
        if cli and self._profile:
            self.adopt_cli(cli, self._profile)

    def adopt_cli(self, state: CliState, profile: Profile, unsent: bytes = b"") -> None:
        self.cli = Cli(self.sandbox, profile, state, unsent, self._settings.limits.line_bytes)
        self.files.instructions = state.instructions
        self.cli.connect()

    def idle_cli(self) -> CliState | None:
        """What another replica needs to go on using it."""
        if not self.cli or self.access.missing_servers:
            return None
        self.cli.release()
        state, unsent = self.cli.state()
        return None if unsent else state

    def give_rights(self, blueprint: Blueprint) -> None:
        self.blueprint, self.access.grant = blueprint, blueprint.grant
        self.variables = dict(blueprint.setup.env)

    def withdraw_rights(self) -> None:
        self.blueprint = self.access.grant = None

    def record(self, tx: Transaction) -> None:
        sandboxes.record(tx, self.files.session_id, asdict(self.sandbox.handle))

    async def bring_files(self, session: SessionRow, blueprint: Blueprint, by: Recorder | None = None) -> None:
        """Leaves the sandbox with the session's files in it, and `session` with the workspace that a turn finds."""
        await self.started()
        problem = await asyncio.shield(self._warming) if self._warming else ""
        if problem:
            self.forget_cli()
        self._warming = None
        if self._files:
            if self.access.was_visited:
                await asyncio.shield(self.settle())  # Cut halfway, the sandbox and the store would disagree.
                stored = await self._store.db.read(lambda tx: sessions.get(tx, session.id))
                session.turn_workspace = stored.turn_workspace
            return
        checkpointer = self._checkpointer(session)
        if self.cli and checkpointer.last.home.snapshot.packs and not self._resumes:
            self.forget_conversation()
            await self._clear(blueprint.profile, keep=[])
        await checkpointer.restore(self.sandbox)
        self._move_in(session, checkpointer)
        recorder, handle = by or self._audit.of_last_turn(self.tenant, session.id), self.sandbox.handle
        recorder.record("sandbox_start", base=session.base, image=handle.image, sandbox=handle.name)
        if checkpointer.last.workspace.snapshot.packs:
            await self.files.look_at_instructions()

    async def open_to_guest(self, session: SessionRow, blueprint: Blueprint, by: Recorder) -> None:
        """Hold the session's claim. The CLI starts now: if the next turn started it, that would end their commands."""
        if is_woken := not self._files:
            await self.bring_files(session, blueprint, by)
            await self._store.db.write(self.record)
        if is_woken or self._is_swept:
            with suppress(CliExited, CliError):  # That may be what they have come to look into.
                await self.make_ready(blueprint)
        if not self.blueprint:
            self.give_rights(blueprint)

    async def settle(self) -> str:
        """After a guest, so that no turn is given their changes. Returns what they should be told, if anything."""
        if not (self.access.was_visited and self._files):
            return ""
        self.access.was_visited = bool(self.access.guests) and not self.access.turn
        try:
            await self.sandbox.status()  # Or a limit that they hit would fail the next turn.
            await self._files.settle()
        except Exception as error:
            is_expected = isinstance(error, CheckpointError | StoreUnavailable | SandboxLost | ConnectionError)
            log.warning("a guest's changes were not saved", reason=str(error)[:300], exc_info=not is_expected)
            self.access.was_visited = not self.access.turn
            cause = f"the sandbox {error}" if isinstance(error, SandboxLost) else error
            return f"The session's files could not be saved: {cause if is_expected else 'the server failed'}."
        return ""

    async def make_ready(self, blueprint: Blueprint) -> Cli:
        """A CLI that can take the session's next prompt. Raises `CliExited` or `CliError`."""
        try:
            return await self._shake_hands(blueprint)
        except (CliExited, CliError):
            if not self._resumes:
                raise
            # The agent can damage its own transcript. The stored turns then stand in for it.
            self.forget_conversation()
            return await self._shake_hands(blueprint)

    async def reset(self, blueprint: Blueprint, launch_files: Mapping[str, str], *, resume: bool) -> None:
        """Ends every process and rebuilds the CLI's part of the home folder, so that nothing planted configures it."""
        self.forget_cli()
        self.give_rights(blueprint)
        self.access.missing_servers, self._opened = {}, False
        transcripts = [f"{layout.HOME}/{path}" for path in blueprint.profile.saved] if resume else []
        files, _ = await asyncio.gather(
            asyncio.to_thread(blueprint.files), self._clear(blueprint.profile, keep=[layout.PLUGIN_DATA, *transcripts])
        )
        files |= {path: (text.encode(), 0o644) for path, text in launch_files.items()}
        await furnish(self.sandbox, blueprint.grant, files)

    async def stop_processes(self, *, until_freed: bool = True) -> None:
        """None of them runs again either way, but the kernel takes a while to free what a large one held."""
        self.forget_cli()
        self.sweeps, self._is_swept = self.sweeps + 1, True
        await (self.sandbox.request("kill") if until_freed else self.sandbox.begin("kill"))

    def forget_cli(self) -> None:
        self._conversation = self.conversation
        if self.cli:
            self.cli.close()
        self.cli = None

    def forget_conversation(self) -> None:
        self.forget_cli()
        self._conversation = None

    def forget_session(self) -> None:
        self._files = self.access.session_id = None

    async def drop_conversation(self, session: SessionRow) -> None:
        """Ends every process and removes the transcripts. `session` has a checkpoint that lacks them too."""
        self.forget_conversation()
        self.files.forget_transcripts(session)
        await self._clear(self._profile, keep=[layout.PLUGIN_DATA])

    async def back_to_saved_conversation(self) -> None:
        """Puts the CLI's transcripts back as the last checkpoint has them. Failing that, it has no conversation."""
        self.forget_conversation()
        if saved := self.files.saved_conversation:
            with suppress(ConnectionError, StoreUnavailable, TimeoutError):
                async with asyncio.timeout(TRANSFER_SECONDS):
                    await self._clear(self._profile, keep=[layout.PLUGIN_DATA])
                    await self.files.restore_transcripts()
                self._conversation = saved

    async def close(self) -> None:
        """Ends this server's part. The container is left."""
        self._was_dismissed = not self.sandbox.lost
        self.sandbox.condemn(SandboxLost("was removed"))
        # The engine may be creating the container at this moment.
        await asyncio.gather(*filter(None, (self._starting, self._warming)), return_exceptions=True)
        self.forget_cli()
        await self._gateway.release(self.access)

    async def _serve(self, stream: Stream) -> None:
        await self._gateway.serve(stream, self.access, stream.port)

    def _lost(self) -> None:
        self.gone.set()
        if self.cli:
            self.cli.wake()
        self._on_lost(self)

    async def _warm_up(self, kind: Kind) -> str:
        try:
            await self.started()
            if kind.wakes and not new_adapter(kind.blueprint.profile).starts_before_restore:
                return ""
            cli = await self._start_cli(kind.blueprint, resume=kind.wakes)
            if not kind.wakes and not kind.blueprint.opens_with_turn:
                self._open(cli, kind.blueprint)
            await self._wait_for(cli, lambda: cli.all_sent and (not self._opened or cli.adapter.ready))
        except Exception as error:
            return "" if self._was_dismissed else str(error) or type(error).__name__
        return "its CLI exited" if cli.exited and not self._was_dismissed else ""

    def _checkpointer(self, session: SessionRow) -> Checkpointer:
        return Checkpointer(self._store.blobs, self._settings.sandbox, session, self._settings.bases.get(session.base))

    def _move_in(self, session: SessionRow, checkpointer: Checkpointer) -> None:
        def transcript() -> tuple[str | None, Redactor]:
            return self.conversation, self.access.redactor

        self._files = SessionFiles(self._store, self._account, self.sandbox, session.id, checkpointer, transcript)
        self._conversation, self._profile = session.conversation, self._settings.bases.get(session.base)
        self.access.session_id = session.id
        self.access.redactor = Redactor(self._store.unseal(session.sealed_answers).values())

    async def _shake_hands(self, blueprint: Blueprint) -> Cli:
        if not (cli := self.cli) or not self._still_fits(cli, blueprint):
            await self.files.look_at_instructions()
            cli = await self._start_cli(blueprint, resume=self.conversation is not None)
        self.give_rights(blueprint)
        if not self._opened:
            self._open(cli, blueprint)
        await self._wait_for(cli, lambda: cli.adapter.ready)
        if self.sandbox.lost:
            raise self.sandbox.lost
        if cli.adapter.broken:
            raise CliError(f"The harness could not start: {cli.adapter.broken}")
        if not cli.adapter.ready:
            raise CliExited(await self.sandbox.status())
        return cli

    def _still_fits(self, cli: Cli, blueprint: Blueprint) -> bool:
        try:
            cli.allow(self._settings.limits.line_bytes)
            self._read_idle(cli)  # What was printed between turns belongs to neither.
            while cli.has_output and not cli.is_parsing:
                self._read_idle(cli)
        except CliError:
            return False
        if cli.is_parsing or (not self._opened and self._resumes != (self.conversation is not None)):
            return False
        has_read = self._opened or not cli.adapter.starts_before_restore
        if has_read and cli.instructions != self.files.instructions:
            return False
        # A CLI goes without a failed server for good, so only a restart can reconnect it.
        is_spent = cli.exited or cli.adapter.broken or self.access.missing_servers
        return cli.fingerprint == blueprint.fingerprint and not is_spent

    async def _clear(self, profile: Profile | None, keep: list[str]) -> None:
        paths = [f"{layout.HOME}/{path}" for path in (profile.own_paths if profile else ALWAYS_REBUILT)]
        self.sweeps, self._is_swept = self.sweeps + 1, True
        await self.sandbox.request("clear", paths=paths, keep=keep)

    async def _start_cli(self, blueprint: Blueprint, *, resume: bool) -> Cli:
        self._resumes = resume
        profile, line_limit = blueprint.profile, self._settings.limits.line_bytes
        cli = Cli(self.sandbox, profile, CliState.new(profile, blueprint.fingerprint), b"", line_limit)
        launch = cli.adapter.launch(profile, blueprint.setup, resume=resume)
        await self.reset(blueprint, launch.files, resume=resume)
        argv = (*blueprint.wrapper, *launch.argv)
        await self.sandbox.spawn(cli.name, argv, launch.env, line_limit + SPOOL_SLACK_BYTES)
        self._is_swept = False
        cli.send(launch.send)
        cli.connect()
        self.cli, cli.instructions = cli, self._files.instructions if self._files else ""
        return cli

    def _open(self, cli: Cli, blueprint: Blueprint) -> None:
        self._opened, cli.instructions = True, self._files.instructions if self._files else ""
        cli.apply(cli.adapter.open(blueprint.profile, blueprint.setup, self._conversation))

    def _read_idle(self, cli: Cli) -> None:
        self.access.note_missing(cli.drain())
        cli.release()

    async def _wait_for(self, cli: Cli, is_done: Callable[[], bool]) -> None:
        seconds = self._settings.sandbox.start_seconds
        try:
            async with asyncio.timeout(seconds):
                self._read_idle(cli)
                while not is_done() and await cli.next_round():
                    self._read_idle(cli)
        except TimeoutError:
            raise CliError(f"The harness did not start within {seconds:g} seconds (sandbox.start_seconds).") from None
