"""The loopback ports that lead to the gateway: its own, and those of origins on the server's loopback."""

import socket

from sandbox_agent import layout


class Listeners:
    def __init__(self) -> None:
        self._sockets: dict[tuple[str, int], socket.socket] = {}
        self.add("127.0.0.1", layout.GATEWAY_PORT)

    @property
    def sockets(self) -> list[socket.socket]:
        return list(self._sockets.values())

    def add(self, address: str, port: int) -> None:
        if (address, port) not in self._sockets:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._sockets[address, port] = socket.create_server((address, port), family=family, backlog=1024)
            self._sockets[address, port].setblocking(False)

    def close_others(self) -> None:
        for key in list(self._sockets)[1:]:
            self._sockets.pop(key).close()
