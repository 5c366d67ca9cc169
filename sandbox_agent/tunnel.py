"""One loopback connection, carried to the gateway or from it."""

import select
import socket
import struct
from contextlib import suppress

from sandbox_agent import jobs, layout, records
from sandbox_agent.channels import TUNNEL_WINDOW, Channel
from sandbox_agent.jobs import Job
from sandbox_agent.link import MAX_PAYLOAD

DIAL_SECONDS = 1  # Loopback answers at once, unless the listener's backlog is full.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def tunnel(channel: Channel, connection: socket.socket, held: list[socket.socket]) -> Job[None]:
    """Consumes nothing until the server accepts, so a connection made while it is away is `held` again, intact."""
    connection.setblocking(False)
    sent_ahead = None
    while not channel.accepted:
        if channel.closed is not None:
            held.append(connection)
            return
        if sent_ahead is None:
            sent_ahead = _send_model_call_ahead(channel, connection)
        yield {connection.fileno(): select.POLLIN} if sent_ahead is None else jobs.FOR_CHANNEL
    with connection:
        while sent_ahead:
            sent_ahead -= len(connection.recv(sent_ahead)) or sent_ahead
        yield from _pump(channel, connection)


def dial(channel: Channel, host: str, port: int) -> Job[None]:
    """For a tool that asked the proxy for a server in this very sandbox."""
    with socket.create_connection((host, port), DIAL_SECONDS) as connection:
        connection.setblocking(False)
        yield from jobs.write(channel, records.CONNECTED)
        yield from _pump(channel, connection)


def _pump(channel: Channel, connection: socket.socket) -> Job[None]:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    told_end = False
    while True:
        with suppress(BlockingIOError):
            while channel.received:
                channel.take(connection.send(channel.received))
        if not channel.received:
            if channel.closed is not None:
                if not channel.peer_ended:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                return
            if channel.peer_ended and not told_end:
                connection.shutdown(socket.SHUT_WR)
                told_end = True
        if _can_send(channel):
            with suppress(BlockingIOError):
                if data := connection.recv(channel.credit):
                    channel.send(data)
                else:
                    channel.end()
        events = (select.POLLOUT if channel.received else 0) | (select.POLLIN if _can_send(channel) else 0)
        yield {connection.fileno(): events} if events else jobs.FOR_CHANNEL


def _send_model_call_ahead(channel: Channel, connection: socket.socket) -> int | None:
    """Saves a round trip. The next server may be sent the same bytes, so this is only for what is safe to repeat."""
    try:
        start = connection.recv(min(MAX_PAYLOAD, TUNNEL_WINDOW), socket.MSG_PEEK)
    except BlockingIOError:
        return None
    if not start.startswith(f"POST {layout.MODEL_PATH}/".encode()):
        return 0
    channel.send_ahead(start)
    return len(start)


def _can_send(channel: Channel) -> bool:
    return channel.credit > 0 and not channel.ended and channel.closed is None
