"""Joins this process's streams, or its terminal, to a command in a sandbox."""

import asyncio
import codecs
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from websockets.asyncio.client import ClientConnection

from orchestrator.cli.client import sockets
from orchestrator.cli.client.connection import Api, Json
from orchestrator.cli.terminal import Failure, complain, inert
from orchestrator.protocol.inside import MAX_MESSAGE_BYTES

LEAVE = b"\r~."
# Undoes what a program may have left on: the other screen, mouse, focus and paste reports, key modes, colours, margins.
_RESET = "\x18\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[?1;9;1000;1002;1003;1004;1006;2004l\x1b[<9u\x1b>\x1b(B\x1b[m\x1b[?7;25h"


def on_pipes(api: Api, session: str, command: list[str]) -> int:
    async def run() -> Json:
        async with sockets.opened(api, session, "exec") as socket:
            await _start(socket, command=command)
            if sys.stdin is None or sys.stdin.isatty():
                await socket.send(sockets.EOF)
            else:
                _send_input(socket)
            with _showing(sys.stdout) as output, _showing(sys.stderr) as errors:
                return await _until_exit(socket, output, errors)

    return _code_of(asyncio.run(run()))


def in_terminal(api: Api, session: str, command: list[str]) -> int:
    async def run() -> Json:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        async with sockets.opened(api, session, "exec") as socket:

            def resize() -> None:
                asyncio.run_coroutine_threadsafe(socket.send(json.dumps({"type": "resize", **_size()})), loop)

            with _raw_terminal():
                await _start(socket, command=command, terminal=_size())
                loop.add_signal_handler(signal.SIGWINCH, resize)
                for number in (signal.SIGTERM, signal.SIGHUP):
                    loop.add_signal_handler(number, task.cancel)
                _send_input(socket, lambda: loop.call_soon_threadsafe(task.cancel))
                return await _until_exit(socket, *[_writer(sys.stdout)] * 2)

    try:
        return _code_of(asyncio.run(run()))
    except asyncio.CancelledError:
        raise Failure("\nYou left the sandbox, and the shell was ended.") from None


async def _start(socket: ClientConnection, **fields: object) -> None:
    # The server hangs up in the middle of such a message, and the reset may overtake its reason.
    if len(message := json.dumps({"type": "start", **fields})) > MAX_MESSAGE_BYTES:
        raise Failure("The command is too long: give it its data on standard input.")
    await socket.send(message)


async def _until_exit(socket: ClientConnection, *writers: Callable[[bytes], object]) -> Json:
    async for message in sockets.messages(socket):
        if isinstance(message, bytes):
            writers[message[0] == 2](message[1:])
        elif message["type"] == "exit":
            return message
    raise Failure("The server closed the connection before the command had ended.")


def _code_of(ending: Json) -> int:
    for note in ending["notes"]:
        complain(note)
    return int(ending["code"])


def _send_input(socket: ClientConnection, leave: Callable[[], object] | None = None) -> None:
    """In a thread, since a file cannot be polled, and the stream is shared with the caller's shell."""
    loop = asyncio.get_running_loop()

    def send() -> None:
        typed = b"\r"
        with suppress(Exception):  # The command has ended, or the stream cannot be read.
            while data := os.read(0, sockets.CHUNK_BYTES):
                if leave and (typed := (typed + data)[-len(LEAVE) :]) == LEAVE:
                    leave()
                    return
                asyncio.run_coroutine_threadsafe(socket.send(data), loop).result()
        with suppress(RuntimeError):
            asyncio.run_coroutine_threadsafe(socket.send(sockets.EOF), loop)

    threading.Thread(target=send, daemon=True).start()


def _writer(stream: TextIO) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        stream.buffer.write(data)
        stream.buffer.flush()

    return write


@contextmanager
def _showing(stream: TextIO) -> Iterator[Callable[[bytes], object]]:
    """A terminal is shown text, and anything else gets the very bytes."""
    if not stream.isatty():
        yield _writer(stream)
        return
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def show(data: bytes) -> None:
        print(inert(decoder.decode(data, final=not data)), end="", file=stream, flush=True)

    yield show
    show(b"")


def _size() -> dict[str, int]:
    columns, rows = os.get_terminal_size(sys.stdout.fileno())
    return {"rows": rows, "columns": columns}


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(OSError, termios.error):  # It may have hung up.
            print(_RESET, end="", flush=True)
            termios.tcsetattr(0, termios.TCSAFLUSH, before)  # Its answers to the sandbox are not for the user's shell.
