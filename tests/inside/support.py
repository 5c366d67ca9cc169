"""Clients of a look inside: the WebSocket itself, and the command in a terminal."""

import json
import os
import select
import subprocess
import termios
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.client import eventually, session_of
from tests.support.server import FUMEHOOD

# It redraws on the other screen when the terminal's size changes.
FULL_SCREEN = """
import curses
def main(screen):
    while True:
        screen.clear()
        screen.addstr("size %dx%d." % screen.getmaxyx())
        screen.getch()
try:
    curses.wrapper(main)
except KeyboardInterrupt:
    print("interrupted")
"""
# A page, and a WebSocket that greets it, on the address that Node's dev servers take for localhost.
DEV_SERVER = """
const page = `<title>dev</title><p></p><script>
new WebSocket('ws://' + location.host).onmessage = event => document.querySelector('p').textContent = event.data
</script>`
require('http').createServer((request, response) => {
  response.setHeader('content-type', 'text/html')
  request.method === 'POST' ? request.pipe(response) : response.end(page)
}).on('upgrade', (request, socket) => {
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
  const accept = require('crypto').createHash('sha1').update(key).digest('base64')
  socket.on('error', () => {})
  socket.write(['HTTP/1.1 101 Switching Protocols', 'Upgrade: websocket', 'Connection: Upgrade',
    `Sec-WebSocket-Accept: ${accept}`, '', ''].join('\\r\\n'))
  socket.write(Buffer.concat([Buffer.from([0x81, 4]), Buffer.from('live')]))
}).listen(5173, 'localhost')
"""


def opened(client, response, route="exec"):
    url = client.build_request("GET", f"/v1/sessions/{session_of(response)}/{route}").url
    headers = {"authorization": client.headers["authorization"]}
    return connect(str(url).replace("http", "ws", 1), additional_headers=headers, proxy=None, open_timeout=240)


def refused(client, response, route="exec"):
    """The handshake's status and error."""
    with pytest.raises(InvalidStatus) as caught, opened(client, response, route):
        pass
    return caught.value.response.status_code, json.loads(caught.value.response.body)["error"]


def start(socket, script, **fields):
    socket.send(json.dumps({"type": "start", "command": ["bash", "-c", script], **fields}))


def ending(socket):
    """Its last message, with all that it printed as `output`."""
    output = b""
    while isinstance(message := socket.recv(120), bytes):
        output += message[1:]
    return SimpleNamespace(**json.loads(message), output=output.decode())


def execute(client, response, script):
    with opened(client, response) as socket:
        start(socket, script)
        return ending(socket)


@contextmanager
def running(client, response, script="sleep 600"):
    with opened(client, response) as socket:
        start(socket, f"echo started; {script}")
        while not socket.recv(120):
            pass
        yield socket


def start_dev_server(client, response):
    script = f"cat >/tmp/dev.js <<'END'{DEV_SERVER}END\nnode /tmp/dev.js &>/dev/null &\n"
    assert execute(client, response, script + "until curl -s localhost:5173; do sleep 0.1; done").code == 0


@contextmanager
def forwarding(server, response, port=5173):
    """Gives the command's process, with the `url` that it printed."""
    command = [FUMEHOOD, "sessions", "forward", session_of(response), str(port)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=server.folder, env=server.environment, text=True, **pipes) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url, process.stderr.read()
            yield process
        finally:
            process.kill()


class Terminal:
    """`fumehood sessions ARGUMENTS` in a pseudo-terminal of 24 rows and 80 columns."""

    def __init__(self, server, *arguments):
        self.keyboard, self.device = os.openpty()
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.device)
        self.screen = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        command = ["setsid", "--ctty", FUMEHOOD, "sessions", *arguments]
        self.process = subprocess.Popen(command, cwd=server.folder, env=server.environment, **streams)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.keyboard, (rows, columns))

    def expect(self, text, seconds=60):
        """Returns all up to it, and forgets that."""
        while text.encode() not in self.screen:
            assert select.select([self.keyboard], [], [], seconds)[0], self.screen[-2000:]
            self.screen += os.read(self.keyboard, 1 << 16)
        before, _, self.screen = self.screen.partition(text.encode())
        return before

    def exit_code(self):
        def has_ended():
            while select.select([self.keyboard], [], [], 0)[0]:
                self.screen += os.read(self.keyboard, 1 << 16)
            return self.process.poll() is not None

        eventually(has_ended)
        assert termios.tcgetattr(self.keyboard) == self.modes
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        for end in (self.keyboard, self.device):
            with suppress(OSError):
                os.close(end)


def use_a_terminal(server, client, response):
    """A full-screen program resizes, and Ctrl-C reaches the program in front, even one that floods."""
    client.put(f"/v1/sessions/{session_of(response)}/files/screen.py", json={"content": FULL_SCREEN}).raise_for_status()
    with Terminal(server, "shell", session_of(response)) as terminal:
        terminal.expect("agent@sandbox:/workspace$ ", 240)
        terminal.type("python3 screen.py\r")
        terminal.expect("size 24x80.")
        terminal.resize(40, 132)
        terminal.expect("size 40x132.")
        terminal.type("\x03")
        terminal.expect("interrupted")
        terminal.type("yes flood$((1 + 1))\r")
        terminal.expect("flood2\r\n" * 1000)
        terminal.type("\x03")
        terminal.expect("agent@sandbox")
        terminal.type("exit $(($? - 123))\r")
        assert terminal.exit_code() == 7
