"""One of the server's own commands, which runs beside the CLI and ends with its channel."""

import os
import select
import signal
from contextlib import suppress

from sandbox_agent import jobs, process, records
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job


class Command:
    def __init__(self, channel: Channel, argv: list[str], env: dict[str, str]) -> None:
        self._channel = channel
        self._exit_code: int | None = None
        self._output, child_output = os.pipe()
        os.set_blocking(self._output, False)
        self.pid = process.spawn(argv, env, (os.open(os.devnull, os.O_RDONLY), child_output, child_output))

    def exited(self, code: int) -> None:
        self._exit_code = code
        self._channel.on_change()

    def relay(self) -> Job[None]:
        try:
            # Children may hold the pipe open, so the exit ends the output, not the end of the pipe.
            while self._exit_code is None:
                if self._channel.closed is not None:
                    return
                data = self._read()
                yield from jobs.write(self._channel, data or b"")
                if self._exit_code is None:
                    yield jobs.FOR_CHANNEL if data == b"" else {self._output: select.POLLIN}
            yield from jobs.write(self._channel, (self._read() or b"") + records.EXIT.pack(self._exit_code))
        finally:
            os.close(self._output)
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def _read(self) -> bytes | None:
        """All that the pipe holds, or None if it is empty and open."""
        with suppress(BlockingIOError):
            return os.read(self._output, 16 * process.READ_BYTES)
        return None
