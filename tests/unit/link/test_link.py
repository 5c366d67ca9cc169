"""The link, its channels and its durable streams, over a pipe that misbehaves as Docker's attach stream does."""

import random

import pytest

from sandbox_agent.channels import CALL_WINDOW, DOWNLOAD_WINDOW, TUNNEL_WINDOW, Channels
from sandbox_agent.durable import DurableStream
from sandbox_agent.link import MAX_PAYLOAD, Frame, Kind, Link, Violation

MARKER = b"\x9c\x01marker"
SEEDS = range(150)


class Pipe:
    """One direction. It outlives every attach, so what it repeats may be from an earlier epoch."""

    def __init__(self, chance):
        self.faulty = False
        self.faults = 0
        self._chance = chance
        self._waiting = bytearray()
        self._history = bytearray()

    def write(self, data):
        self._history += data
        if data and self.faulty and self._chance.random() < 0.3:
            self.faults += 1
            start, end = self._span(data)
            old = self._history[slice(*self._span(self._history))][:20_000]
            data = self._chance.choice(
                (data[:start] + data[end:], data[:start], data[end:], data + data, old + data, data[:end] + old, b"")
            )
        self._waiting += data

    def read(self):
        count = self._chance.randint(0, len(self._waiting)) if self.faulty else len(self._waiting)
        data = bytes(self._waiting[:count])
        del self._waiting[:count]
        return data

    def _span(self, data):
        return sorted(self._chance.randint(0, len(data)) for _ in range(2))


class Wire:
    def __init__(self, server, agent, seed=0):
        self.server, self.agent = server, agent
        self.chance = random.Random(seed)
        self.down, self.up = Pipe(self.chance), Pipe(self.chance)
        self._now = 0.0
        self.exchange()  # The agent takes the marker from its first bytes, which nothing has come before.

    def misbehave(self, faulty):
        self.down.faulty = self.up.faulty = faulty

    def exchange(self):
        self._now += self.chance.choice((0, 0.05, 0.6)) if self.up.faulty else 10
        for sender, pipe, receiver in ((self.server, self.down, self.agent), (self.agent, self.up, self.server)):
            pipe.write(sender.link.outgoing(self._now))
            for frame in receiver.link.receive(pipe.read()):
                receiver.handle(frame)

    def settle(self, step=lambda: None):
        self.misbehave(False)
        for _ in range(12):
            step()
            self.exchange()


class FrameEnd:
    def __init__(self, link):
        self.link, self.sent, self.received = link, [], []
        self.handle = self.received.append

    def send(self, frame):
        self.sent.append(frame)
        self.link.send(*frame)


@pytest.mark.parametrize("seed", SEEDS)
def test_frames_arrive_once_and_in_order(seed):
    server, agent = FrameEnd(Link(MARKER, 1)), FrameEnd(Link())
    server.send(Frame(Kind.HELLO, 0, b""))
    wire = Wire(server, agent, seed)
    wire.misbehave(True)
    for _ in range(80):
        for end in (server, agent):
            size = wire.chance.choices((0, 1, 60, 3000, MAX_PAYLOAD), (20, 20, 40, 20, 0.2))[0]
            end.send(Frame(Kind.DATA, wire.chance.randrange(9), wire.chance.randbytes(size)))
        wire.exchange()
        assert agent.received == server.sent[: len(agent.received)]
        assert server.received == agent.sent[: len(server.received)]
    wire.settle()
    assert wire.up.faults and wire.down.faults
    assert (agent.received, server.received) == (server.sent, agent.sent)
    assert server.link.deadline is agent.link.deadline is None


class StreamEnd:
    """Writes to a durable stream and keeps what it reads, as the agent and the server do."""

    def __init__(self):
        self.stream, self.channel, self.channels = DurableStream(), None, None
        self.written, self.stored, self.unstored = bytearray(), bytearray(), bytearray()

    def attach(self, channel, request=b""):
        self.channel = channel
        self.unstored.clear()
        self.stream.attach(channel)

    def step(self, data=b"", store=True):
        self.written += data
        self.stream.spool += data
        if self.channel:
            self.unstored += self.channel.take()
        if store:
            self.stored += self.unstored
            self.unstored.clear()
            self.stream.mark_stored(len(self.stored))
        self.stream.flush(self.stream.spool_end)


class AgentEnd(StreamEnd):
    def __init__(self):
        super().__init__()
        self.link = Link()

    def handle(self, frame):
        if frame.kind != Kind.HELLO:
            return self.channels.handle(frame)
        if self.channels:
            self.channels.drop_all("the server re-attached")
        self.channels = Channels(self.link, is_server=False, on_open=self.attach)
        return None


class ServerEnd(StreamEnd):
    def __init__(self):
        super().__init__()
        self.epoch = 0
        self.restart()

    def restart(self):
        """Keeps only what a server stores."""
        self.epoch += 1
        self.link = Link(MARKER, self.epoch)
        self.link.send(Kind.HELLO)
        self.channels = Channels(self.link, is_server=True, on_open=lambda *_: None)
        self.handle = self.channels.handle
        self.stream = DurableStream(len(self.stored), self.stream.spool_start, bytes(self.stream.spool))
        self.attach(self.channels.open())


@pytest.mark.parametrize("seed", SEEDS)
def test_durable_streams_lose_and_double_nothing_across_attaches(seed):
    server, agent = ServerEnd(), AgentEnd()
    wire = Wire(server, agent, seed)
    wire.misbehave(True)
    chance = wire.chance
    for _ in range(150):
        if chance.random() < 0.05:
            server.restart()
        server.step(chance.randbytes(chance.choice((0, 0, 7, 900))), store=chance.random() < 0.5)
        agent.step(chance.randbytes(chance.choice((0, 0, 7, 900))))
        wire.exchange()
        assert server.written.startswith(agent.stored)
        assert agent.written.startswith(server.stored + server.unstored)
    wire.settle(lambda: (server.step(), agent.step()))
    assert (agent.stored, server.stored) == (server.written, agent.written)
    assert not server.stream.spool and not agent.stream.spool


@pytest.fixture
def wire():
    connected = Wire(ServerEnd(), AgentEnd())
    connected.settle()
    return connected


def test_more_than_a_window_flows_before_any_of_it_is_stored(wire):
    line = bytes(3 * CALL_WINDOW)
    wire.agent.step(line)
    wire.settle(lambda: (wire.server.step(store=False), wire.agent.step()))
    assert wire.server.unstored == wire.agent.stream.spool == line


def test_a_reader_that_stalls_holds_up_no_other_channel(wire):
    tunnel = wire.agent.channels.open()
    wire.settle()
    assert tunnel.send(bytes(2 * TUNNEL_WINDOW)) == TUNNEL_WINDOW
    wire.agent.step(b"still flowing")
    wire.settle(wire.server.step)
    assert (tunnel.send(b"x"), wire.server.stored) == (0, b"still flowing")


def test_a_tunnel_carries_more_at_once_into_the_sandbox_than_out(wire):
    wire.agent.channels.open()
    wire.settle()
    assert wire.server.channels.open_channels[2].send(bytes(CALL_WINDOW)) == DOWNLOAD_WINDOW > TUNNEL_WINDOW
    wire.settle()
    assert len(wire.agent.channels.open_channels[2].received) == DOWNLOAD_WINDOW


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([(Kind.DATA, 1, bytes(MAX_PAYLOAD))] * (CALL_WINDOW // MAX_PAYLOAD + 1), "more than its credit"),
        ([(Kind.END, 1, b""), (Kind.DATA, 1, b"late")], "more than its credit"),
        ([(Kind.DATA, 1, bytes(MAX_PAYLOAD + 1))], "oversized"),
        ([(Kind.CREDIT, 1, b"short")], "malformed"),
        ([(99, 1, b"")], "malformed"),
        ([(Kind.OPEN, 3, b"")], "not its to open"),
        ([(Kind.OPEN, 2 * number, b"") for number in range(1, 300)], "too many channels"),
        ([(Kind.STORED, 1, (5).to_bytes(8))], "outside the stream"),
    ],
)
def test_an_agent_that_breaks_the_rules_is_caught(wire, frames, complaint):
    for frame in frames:
        wire.agent.link.send(*frame)
    with pytest.raises(Violation, match=complaint):
        wire.exchange()
        wire.server.step()


def test_credit_that_is_lent_is_paid_back():
    channel = Channels(Link(MARKER, 1), is_server=True, on_open=lambda *_: None)._add(2)
    for _ in range(3):  # It does not add up.
        channel.lend(4 * TUNNEL_WINDOW)
    channel.handle(Frame(Kind.DATA, 2, bytes(5 * TUNNEL_WINDOW)))
    assert len(channel.take()) == 5 * TUNNEL_WINDOW
    channel.handle(Frame(Kind.DATA, 2, bytes(TUNNEL_WINDOW)))
    with pytest.raises(Violation, match="credit"):
        channel.handle(Frame(Kind.DATA, 2, b"x"))
