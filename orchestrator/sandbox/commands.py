"""Running one of the server's own commands in a sandbox, beside whatever else runs there."""

import json
from collections.abc import Callable, Mapping

from orchestrator.sandbox.client import Sandbox
from sandbox_agent import records


class Tail:
    """The end of a command's output, which is where it explains a failure."""

    def __init__(self, limit: int) -> None:
        self.left_out = 0
        self._limit = limit
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self._data += data
        if (extra := len(self._data) - self._limit) > 0:
            del self._data[:extra]
            self.left_out += extra

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")

    def last_words(self, length: int) -> str:
        return " ".join(self.text.split())[-length:]


async def run_command(
    sandbox: Sandbox, argv: tuple[str, ...], env: Mapping[str, str], on_output: Callable[[bytes], object]
) -> int:
    """Gives both of its outputs as one, and returns its exit code. Its process group ends with it, or with the call."""
    async with sandbox.calling("run") as stream:
        await stream.write(json.dumps({"argv": argv, "env": dict(env)}).encode())
        stream.write_eof()
        last = b""
        try:
            while data := await stream.read():
                data = last + data
                output, last = data[: -records.EXIT.size], data[-records.EXIT.size :]
                on_output(output)
        except BaseException:
            on_output(last)  # It was not the exit code.
            raise
    if len(last) < records.EXIT.size:
        raise sandbox.misbehaved("it gave no exit code")
    return int(records.EXIT.unpack(last)[0])
