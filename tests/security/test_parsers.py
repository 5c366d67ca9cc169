"""Whatever an agent sends on the link or as a checkpoint, the server refuses it or keeps something sound."""

import asyncio
import hashlib
import io
import posixpath
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.connection import Connection
from orchestrator.store.blobs import Blobs
from orchestrator.workspace import artifacts, manifest
from orchestrator.workspace.capture import Capture, Captured
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.restore import snapshot_records
from sandbox_agent import link, records
from sandbox_agent.channels import CALL_WINDOW
from sandbox_agent.link import Kind, Violation
from tests.security.stand_in import FILE, FOLDER, SYMLINK
from tests.unit.gateway.test_parsers import damaged

ROUNDS = 300
SEED = 1
MARKER = b"12345678"
TREE = Tree("/workspace", (), 200, 6, "sandbox.workspace_bytes")
PATHS = [b"a", b"b", b"c", b"a/a", b"a/b", b"b/a", b"\xff\n"] * 8
PATHS += [b"", b"/", b"/a", b".", b"..", b"a/..", b"a/../..", b"a//b", b"a/", b"a\0", b"x" * 256]


class Replayed:
    """An attachment that gives these chunks and ends."""

    def __init__(self, chunks):
        self.chunks = list(filter(None, chunks))

    async def read(self):
        return self.chunks.pop(0) if self.chunks else b""

    async def write(self, data):
        pass

    def close(self):
        pass


def pieces(data, rng):
    cuts = sorted(rng.randrange(len(data) + 1) for _ in range(3))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def test_damage_on_the_link_never_changes_or_reorders_frames():
    rng = random.Random(SEED)
    for _ in range(ROUNDS):
        sender, receiver = link.Link(MARKER, 1), link.Link(MARKER, 1)
        sent = [link.Frame(Kind.DATA, number, rng.randbytes(rng.randrange(80))) for number in range(6)]
        for frame in sent:
            sender.send(*frame)
        wire = sender.outgoing(0)
        chunks = pieces(damaged(wire, rng) + wire, rng)  # As after a resend.
        assert [frame for chunk in chunks for frame in receiver.receive(chunk)] == sent


def test_frames_in_any_order_are_handled_or_a_violation():
    async def converse(rng):
        agent, streams = link.Link(MARKER, 1), []
        agent.send(Kind.HELLO, 0, b'{"version": %d}' % link.VERSION)
        for _ in range(rng.randrange(12)):
            kind = rng.choice([*range(2, 8)] * 6 + [0, 1, 8, 255])
            payload = rng.choice([b"\xff" * 8, bytes(8), rng.randbytes(8), b"", bytes(link.MAX_PAYLOAD)])
            agent.send(kind, rng.choice((1, 2, 2, 4, 0, 2**32 - 1)), payload)
        connection = Connection(Replayed(pieces(agent.outgoing(0), rng)), MARKER, 1, 1, streams.append)
        call = connection.call("status")
        with suppress(Violation):
            await connection.run(lambda: None)
        for stream in (call, *streams):  # Nobody is left waiting, and nobody got more than a window.
            assert stream.channel.closed is not None and stream.channel.credit <= CALL_WINDOW
            assert len(stream.channel.received) <= stream.channel._window

    async def rounds(rng):
        for _ in range(ROUNDS):
            await converse(rng)

    asyncio.run(rounds(random.Random(SEED)))


def listing(rng):
    data = rng.choice((b"", records.ONLY_CHANGES))
    paths = sorted({rng.choice(PATHS) for _ in range(rng.randrange(5))}, reverse=rng.random() < 0.2)
    for path in paths:
        mode = rng.choice([FILE] * 6 + [FOLDER] * 4 + [SYMLINK, 0, rng.getrandbits(32)])
        size, mtime = rng.choice((0, 0, 3, 3, 90, 2**64 - 1)), rng.choice((0, -(2**63), 2**63 - 1))
        target = rng.choice((b"/etc", b"..")) if mode == SYMLINK else b""
        data += records.LISTED.pack(mode, size, mtime, 0, 0, rng.randrange(3), len(path), len(target)) + path + target
    return data if rng.random() < 0.9 else damaged(data, rng)


def contents(rng):
    def file(size):
        return records.CONTENT + (records.CHUNK.pack(size) + rng.randbytes(size)) * bool(size) + records.CHUNK.pack(0)

    data = b"".join(rng.choice([file(0), file(3), file(3), file(150), records.GONE, records.SAME]) for _ in range(5))
    return io.BytesIO(data if rng.random() < 0.9 else damaged(data, rng))


@pytest.fixture
def blobs(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Blobs(tmp_path / "blobs", 0)


def test_a_checkpoint_is_refused_or_sound(blobs):
    rng, last, kept = random.Random(SEED), Captured(manifest.EMPTY), 0
    for _ in range(ROUNDS):
        capture, listed = Capture(blobs, "session", TREE, last, room=1000), listing(rng)
        try:
            capture.plan(listed)
            last = capture.receive(contents(rng))
        except (Violation, CheckpointError):
            continue
        entries = list(manifest.load(blobs, "session", last.snapshot))
        kept += len(entries)
        folders = {b""} | {entry.path for entry in entries if entry.kind == records.FOLDER}
        files = {entry.path: entry.digest for entry in entries if entry.kind == records.FILE}
        assert (last.tally.files, last.tally.size) == (len(entries), sum(entry.size for entry in entries))
        assert sum(entry.size for entry in entries) <= TREE.max_bytes
        for entry in entries:
            assert posixpath.normpath(b"/root/" + entry.path) == b"/root/" + entry.path
            assert posixpath.dirname(entry.path) in folders
            assert entry.kind != records.HARD_LINK or files[entry.target] == entry.digest
            if entry.has_content:
                assert hashlib.sha256(b"".join(manifest.content(blobs, "session", entry))).digest() == entry.digest
        assert all(artifacts.filename(entry.path).encode() for entry in artifacts.artifacts_in(entries))
        assert bool(b"".join(snapshot_records(blobs, "session", TREE.base, last.snapshot))) == bool(entries)
    assert kept > ROUNDS // 10


@pytest.mark.parametrize("secrets", [[], ["aabb"]], ids=["plain", "with a secret"])
def test_a_claim_that_a_block_is_unchanged_reaches_only_that_file(blobs, secrets):
    rng, last, saved, block = random.Random(SEED), Captured(manifest.EMPTY), 0, records.BLOCK_BYTES
    tree = replace(TREE, max_bytes=8 * block, transcripts=("a",), is_compacted=True)

    def sent(data):
        return records.CHUNK.pack(len(data)) + data

    def file(path, number):
        return records.LISTED.pack(FILE, 1, 0, number, 0, path[0], 1, 0) + path

    parts = [records.CHUNK.pack(records.KEPT)] * 3 + [sent(b"a" * block), sent(b"b" * block)] * 2 + [sent(b"a")]
    for number in range(ROUNDS):
        capture = Capture(blobs, "session", tree, last, room=1 << 20, redactor=Redactor(secrets))
        offers = len(capture.plan(file(b"a", number) + file(b"z", number))) // records.WANTED.size - 2
        answers = [b"".join(rng.choices(parts, k=rng.randrange(6))), rng.choice([sent(b"z" * block)] * 9 + parts[:1])]
        answer = records.GONE * offers + b"".join(records.CONTENT + each + records.CHUNK.pack(0) for each in answers)
        with suppress(Violation, CheckpointError):
            last = capture.receive(io.BytesIO(answer))
            saved += 1
            first, other = sorted(manifest.load(blobs, "session", last.snapshot))
            content = b"".join(manifest.content(blobs, "session", first))
            assert len(content) == first.size and not content.strip(b"ab*")
            assert not any(secret.encode() in content for secret in secrets)
            assert b"".join(manifest.content(blobs, "session", other)) == b"z" * block
    assert ROUNDS // 10 < saved < ROUNDS
