"""What the server can ask of the agent. A call is a channel: a JSON request opens it, and its end is the answer.

The server makes a short call again if the link is cut under it, so each of those has to be safe to repeat.
"""

import json
import os
import signal
from typing import Any

from sandbox_agent import editing, jobs, layout, process, records, restoring, saving, tunnel
from sandbox_agent.channels import Channel
from sandbox_agent.command import Command
from sandbox_agent.guest import GuestCommand
from sandbox_agent.jobs import Job
from sandbox_agent.listeners import Listeners
from sandbox_agent.listings import Listings
from sandbox_agent.pressure import Pressure


class Calls:
    def __init__(self) -> None:
        self.process: process.Process | None = None
        self.listeners = Listeners()
        self._commands: dict[int, Command | GuestCommand] = {}
        self._pressure = Pressure()
        self._listings = Listings()

    def serve(self, channel: Channel, request: bytes) -> Job[None]:
        arguments: dict[str, Any] = json.loads(request)
        match arguments.pop("call"):
            case "scan":
                yield from saving.unlocker.run(saving.scan(channel, listings=self._listings, **arguments))
            case "read":
                yield from saving.unlocker.run(saving.read(channel, listings=self._listings, **arguments))
            case "write":
                yield from restoring.write(channel, self._listings, **arguments)
            case "kill":
                yield from self._kill()
            case "clear":
                yield from self._kill()
                self.listeners.close_others()
                restoring.clear(layout.HOME, arguments["paths"], arguments["keep"])
            case "listen":
                self.listeners.add(**arguments)
            case "dial":
                yield from tunnel.dial(channel, **arguments)
            case "run":
                command = Command(channel, **json.loads((yield from jobs.read_to_end(channel))))
                self._commands[command.pid] = command
                yield from command.relay()
            case "attend":
                [length] = records.CHUNK.unpack((yield from jobs.read_exactly(channel, records.CHUNK.size)))
                attended = GuestCommand(channel, (yield from jobs.read_exactly(channel, length)))
                self._commands[attended.pid] = attended
                yield from attended.relay()
            case "forward":
                if any(listener.getsockname()[1] == arguments["port"] for listener in self.listeners.sockets):
                    raise ValueError("it leads to the gateway")
                yield from tunnel.dial(channel, "localhost", **arguments)
            case "put":
                yield from editing.answer(channel, editing.put(channel, **arguments))
            case "remove":
                yield from editing.answer(channel, editing.remove(channel, **arguments))
            case "spawn":
                launch = json.loads((yield from jobs.read_to_end(channel)))
                self.process = self.process or process.Process(**launch)
                if self.process.name != launch["name"]:
                    raise ValueError("a process is already running")
            case "stdio":
                if self.process and self.process.name == arguments["name"]:
                    self.process.attach(channel)
                    while channel.closed is None:
                        yield jobs.FOR_CHANNEL
            case "ping":
                pass  # Any frame shows that the server is still there.
            case "status":
                yield from jobs.write(channel, json.dumps(self._status(**arguments)).encode())
            case unknown:
                raise ValueError(f"unknown call {unknown}")
        channel.end()

    def reap(self) -> None:
        """PID 1 inherits every orphan."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if self.process and self.process.pid == ended[0]:
                    self.process.exit_code = os.waitstatus_to_exitcode(ended[1])
                elif command := self._commands.pop(ended[0], None):
                    command.exited(os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            pass

    def _kill(self) -> Job[None]:
        if self.process:
            self.process.close()
            self.process = None
        self._forget_commands()
        yield from process.kill_all()
        self._forget_commands()  # A guest's may have begun meanwhile.

    def _forget_commands(self) -> None:
        while self._commands:
            self._commands.popitem()[1].exited(-signal.SIGKILL)

    def _status(self, id: str) -> dict[str, Any]:
        return {
            "exhausted": self._pressure.exhausted(id),
            "exit_code": self.process and self.process.exit_code,
            "stderr": self.process.stderr_tail.decode(errors="replace") if self.process else "",
        }
