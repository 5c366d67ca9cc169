"""Running one plain command in a sandbox that has no CLI."""

from collections.abc import Callable, Mapping

from orchestrator.sandbox.client import Sandbox, Status

SPOOL_BYTES = 1 << 20


async def run_command(
    sandbox: Sandbox, argv: tuple[str, ...], env: Mapping[str, str], on_output: Callable[[bytes], object]
) -> Status:
    """Gives both of its outputs as one, and ends whatever it left running."""
    await sandbox.spawn("command", ("/bin/sh", "-c", 'exec "$@" </dev/null 2>&1', "sh", *argv), env, SPOOL_BYTES)
    async with sandbox.calling("stdio", name="command") as stream:
        received = 0
        stream.channel.report_stored(received)
        while data := await stream.read():
            on_output(data)
            received += len(data)
            stream.channel.report_stored(received)
    status = await sandbox.status()
    await sandbox.request("kill")
    return status
