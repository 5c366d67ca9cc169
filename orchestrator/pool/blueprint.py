"""What a sandbox is made from."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.adapters.interface import Setup
from orchestrator.gateway.interface import Grant
from orchestrator.sandbox.engine import Mount
from orchestrator.settings.bases import Profile


@dataclass(frozen=True)
class Blueprint:
    tenant: str
    harness_id: str
    etag: str  # Of the harness.
    base: str
    image: str
    fingerprint: str  # Equal only if a CLI that was started for one serves the other.
    profile: Profile
    setup: Setup
    grant: Grant
    mount: Mount | None
    wrapper: tuple[str, ...]  # The command that starts the CLI's own.
    files: Callable[[], dict[str, tuple[bytes, int]]]  # Blocks. Content and permissions, by path.

    @property
    def mount_key(self) -> str:
        return self.mount.key if self.mount else ""

    @property
    def runs_plugin_code(self) -> bool:
        return any(server.transport == "stdio" for server in self.setup.mcp_servers)

    @property
    def opens_with_turn(self) -> bool:
        """A stdio server may download itself as it starts, and only a running turn has egress."""
        policy = self.grant.policy
        return self.runs_plugin_code and bool(policy.hosts or policy.inspects)


@dataclass(frozen=True, slots=True)
class Kind:
    """What a warm sandbox is ready for."""

    blueprint: Blueprint
    wakes: bool  # It is for a session that exists, so it has no session's label, and its CLI waits for a transcript.

    def matches(self, other: "Kind | None") -> bool:
        return bool(other and other.blueprint.fingerprint == self.blueprint.fingerprint and other.wakes == self.wakes)
