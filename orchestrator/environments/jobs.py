"""A throwaway sandbox for one piece of a tenant's work. It has a task's limits and egress, and no model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass

from orchestrator.gateway.agentless import AgentlessTurn
from orchestrator.gateway.interface import Decision, Grant
from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.harnesses import shell
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.policies import require_policy
from orchestrator.pool import failures
from orchestrator.pool.furnishing import furnish
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import GitIdentity
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.commands import Tail, run_command
from orchestrator.sandbox.engine import EngineError, Mount
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import DEFAULT_POLICY
from orchestrator.store.blobs import Blobs
from orchestrator.tenants.actors import Actor
from orchestrator.tenants.audit import Audit, Recorder
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.workspace.capture import Capture, Captured
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.manifest import EMPTY, Snapshot
from orchestrator.workspace.restore import send_records
from sandbox_agent import layout
from sandbox_agent.link import Violation

MAX_OUTPUT_BYTES = 1 << 20


class JobFailed(Exception):
    """The message is fit for the client."""


class _Egress(AgentlessTurn):
    """The gateway's view of a job."""

    def __init__(self, max_decisions: int, rules: Sequence[ApprovalRule], recorder: Recorder) -> None:
        super().__init__(rules=rules)
        self.recorder = recorder
        self.denials: list[str] = []
        self._decisions_left = max_decisions

    def decided(self, decision: Decision) -> None:
        if not decision.allowed:
            self.denials[:] = [decision.reason[:600]]
        self._decisions_left -= 1
        if self._decisions_left <= 0:
            self.denials[:] = ["it made too many requests (limits.turn_decisions)"]
            self.stopped.set()


@dataclass
class Job:
    live: LiveSandbox
    blobs: Blobs
    account: Account
    tree: Tree
    variables: dict[str, str]
    egress: _Egress

    async def send(self, records: Iterable[bytes]) -> None:
        await send_records(self.live.sandbox, records)

    async def run(self, what: str, script: str, *arguments: str, on_output: Callable[[bytes], object]) -> None:
        """`script` is ours and runs in the job's folder. A client's text reaches it only as an argument."""
        self.egress.denials.clear()
        argv = ("/bin/sh", "-ec", f'cd "$PROJECT_ROOT"\n{script}', "sh", *arguments)
        code = await run_command(self.live.sandbox, argv, self.variables, on_output)
        status = await self.live.sandbox.status()
        await self.live.sandbox.request("kill")
        if exhausted := failures.exhaustion(status):
            raise JobFailed(exhausted.message)
        if code:
            raise JobFailed(": ".join([f"{what} failed with exit code {code}", *self.egress.denials]) + ".")

    async def output(self, what: str, script: str, *arguments: str) -> str:
        """The end of what it printed, which also explains a failure."""
        printed = Tail(MAX_OUTPUT_BYTES)
        try:
            await self.run(what, script, *arguments, on_output=printed.add)
        except JobFailed as failure:
            raise JobFailed(f"{failure} {printed.last_words(300)}".strip()) from None
        return printed.text

    async def capture(self, owner: str) -> Snapshot:
        """Stores the job's folder. The caller records the blob."""
        capture = Capture(self.blobs, owner, self.tree, Captured(EMPTY), await self.account.storage_left())
        return (await capture.take(self.live.sandbox)).snapshot


@dataclass(frozen=True)
class Jobs:
    settings: Settings
    blobs: Blobs
    accounts: Mapping[str, Account]
    catalog: Catalog
    pool: Pool
    authority: AuthorityKeeper
    keyring: Keyring
    audit: Audit

    def policy(self, tenant: str, wanted: str) -> str:
        granted = self.settings.tenants[tenant]
        require_policy(granted, wanted, "environment_invalid")
        return wanted or next(iter(granted.egress), DEFAULT_POLICY)

    def counted(self, tenant: str) -> ExitStack:
        """Counts as one of the tenant's running tasks until it is closed."""
        account, count = self.accounts[tenant], ExitStack()
        account.start_task(self.pool.fair_share)
        count.callback(account.end_task)
        return count

    def image(self, base: str) -> str:
        built = self.catalog.built()
        if base and base not in built:
            message = f"fumehood_base should be a base that is built: {', '.join(built)}."
            raise UhpError("environment_invalid", message, param="fumehood_base")
        if not built:
            raise UhpError(
                "environment_unavailable", "No image is built: the operator should run `fumehood images build`."
            )
        return self.catalog.images[base or built[0]].id

    @asynccontextmanager
    async def sandbox(
        self,
        actor: Actor,
        seconds: int,
        folder: str = "/env/job",
        *,
        base: str = "",
        policy: str = "",
    ) -> AsyncIterator[Job]:
        """Raises `JobFailed`, or `UhpError` if it cannot start."""
        tenant, recorder = actor.tenant, self.audit.by(actor.tenant, actor.who)
        settings, name, image = self.settings, self.policy(tenant, policy), self.image(base)
        egress = _Egress(
            settings.limits.turn_decisions,
            settings.approval_rules(tenant),
            recorder,
        )
        authority = self.authority.for_policy(settings.egress[name])
        grant = Grant(tenant, name, settings.egress[name], {}, frozenset(), authority=authority)
        variables = shell.variables(grant) | {"PROJECT_ROOT": folder, "TMPDIR": layout.WORKSPACE}
        variables |= {
            "PIP_NO_CACHE_DIR": "1",
            "npm_config_cache": f"{layout.WORKSPACE}/npm",
            "npm_config_fund": "false",
        }
        limits = settings.sandbox
        tree = Tree(folder, (), limits.workspace_bytes, limits.workspace_files, "sandbox.workspace_bytes")
        live = await self.pool.borrow(tenant, image, Mount(folder, limits.workspace_bytes))
        live.access.grant = grant
        live.access.enter_turn(egress)
        scope, is_revoked = asyncio.timeout(seconds), False

        def end() -> None:
            nonlocal is_revoked
            if not scope.expired():
                is_revoked = True
                scope.reschedule(0)

        try:
            async with scope, AsyncExitStack() as held:
                held.enter_context(self.keyring.ending_with(actor.key_id, end))
                await live.started()
                await furnish(live.sandbox, grant, shell.files(grant, GitIdentity()))
                recorder.record("sandbox_start", base=base or self.catalog.built()[0], image=image, folder=folder)
                yield Job(live, self.blobs, self.accounts[tenant], tree, variables, egress)
        except TimeoutError:
            raise JobFailed("Its key was revoked." if is_revoked else f"It took more than {seconds} seconds.") from None
        except EngineError as error:
            raise UhpError("environment_unavailable", str(error)) from None
        except SandboxLost as lost:
            raise JobFailed(failures.loss(lost).message) from None
        except (CheckpointError, ConnectionError, Violation) as error:
            raise JobFailed(f"Its files could not be moved: {str(error)[:300]}.") from None
        finally:
            egress.stopped.set()
            self.pool.release(live)
