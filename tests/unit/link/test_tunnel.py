"""The agent's end of a loopback connection, before and after the server accepts it."""

import socket

import pytest

from sandbox_agent.channels import TUNNEL_WINDOW, Channels
from sandbox_agent.link import Frame, Kind
from sandbox_agent.tunnel import tunnel

MODEL_CALL = b"POST /model/v1/responses HTTP/1.1\r\n\r\n{}"
TOOL_CALL = b"POST /mcp/tickets HTTP/1.1\r\n\r\n{}"


class Attach:
    """One epoch of the link, which records the data that is sent on it."""

    def __init__(self, connection, held):
        self.sent = b""
        self.channel = Channels(self, is_server=False, on_open=None).open()
        self.job = tunnel(self.channel, connection, held)

    def send(self, kind, channel, payload=b""):
        self.sent += payload if kind == Kind.DATA else b""

    def accept(self):
        self.channel.handle(Frame(Kind.CREDIT, 2, TUNNEL_WINDOW.to_bytes(8)))
        next(self.job)


@pytest.fixture
def ends():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as cli,
        listener.accept()[0] as agent,
    ):
        yield cli, agent


@pytest.mark.parametrize(("request_", "ahead"), [(MODEL_CALL, MODEL_CALL), (TOOL_CALL, b"")])
def test_only_a_model_call_goes_ahead_and_nothing_goes_twice(ends, request_, ahead):
    cli, agent = ends
    attach = Attach(agent, [])
    next(attach.job)
    cli.sendall(request_)
    next(attach.job)
    assert attach.sent == ahead
    cli.sendall(b"the rest")
    attach.accept()
    assert attach.sent == request_ + b"the rest"
    assert attach.channel.credit == TUNNEL_WINDOW - len(attach.sent)


def test_a_model_call_that_went_ahead_to_no_server_reaches_the_next_one_whole(ends):
    (cli, agent), held = ends, []
    cli.sendall(MODEL_CALL)
    lost = Attach(agent, held)
    next(lost.job)
    lost.channel.drop("the server re-attached")
    assert list(lost.job) == [] and lost.sent == MODEL_CALL
    again = Attach(held.pop(), held)
    again.accept()
    assert again.sent == MODEL_CALL
