"""Checkpoints hold what the folders held, and write little. FUZZ_SEEDS sets how many cases the seeded test tries."""

import errno
import json
import math
import mmap
import os
import random
import shutil
import struct
import time
import zlib
from contextlib import closing, suppress

import pytest

from orchestrator.protocol.redaction import Redactor
from orchestrator.store import checkpoints
from orchestrator.store.site import Store
from orchestrator.workspace import compaction, manifest
from orchestrator.workspace.checkpoint import Checkpoint, snapshot_of
from sandbox_agent import records, saving
from sandbox_agent.records import BLOCK_BYTES
from tests.unit.workspace.folders import ID, Session, describe

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 3)))
SECRET = "correct-horse-battery-staple"
SIZES = (0, 1, 50, 700, BLOCK_BYTES - 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 5)


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    # Both would reach for every process of the machine.
    monkeypatch.setattr(saving.unlocker, "attempt", lambda action, path: action(path))
    monkeypatch.setattr(saving, "_mapped_inodes", lambda _: set())
    with closing(Store(tmp_path / "data")) as store:
        yield Session(store, tmp_path / "sandbox")


def let_times_settle():
    time.sleep(saving.UNSETTLED_NS / 1e9)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def edit(rng, top, text):
    """One random change, which the filesystem may refuse. Links lead nowhere, so that none is followed."""
    names = [*"abc", str(rng.randrange(20)), str(rng.randrange(20))]
    path, other = (top.joinpath(rng.choice(names), *rng.choices("ab", k=rng.choice((0, 0, 0, 1, 2)))) for _ in range(2))
    data = text(rng.choice(SIZES))
    changes = [
        *[lambda: append(path, data)] * 4,
        *[lambda: path.mkdir(parents=True)] * 2,
        lambda: path.write_bytes(data),
        lambda: overwrite(path, rng.randrange(path.stat().st_size + 1), data),
        lambda: os.truncate(path, rng.randrange(path.stat().st_size + 1)),
        *[lambda: remove(path)] * 2,
        lambda: path.rename(other),
        lambda: shutil.copyfile(other, path),
        *[lambda: os.link(other, path) if other.is_file() else None] * 2,
        lambda: path.symlink_to(f"nowhere/{rng.randrange(3)}"),
        lambda: path.chmod(rng.choice((0o700, 0o755))),
    ]
    with suppress(OSError):
        rng.choice(changes)()


@pytest.mark.parametrize("seed", SEEDS)
def test_every_snapshot_that_is_kept_reads_back_whole(session, seed):
    rng, pinned, deepest = random.Random(seed), {}, 0
    for folder, number in ((session.workspace, 150), (session.plugin_data, 30)):  # So that changes are layers.
        for name in range(number):
            (folder / str(name)).write_text(str(name))

    def transcript(size):
        return b"".join(rng.choice((b"private", rng.randbytes(40), SECRET.encode())) for _ in range(size // 20))[:size]

    for _ in range(60):
        for _ in range(rng.choice((0, 1, 1, 2, 9))):
            edit(rng, session.workspace, rng.randbytes)
        append(session.transcripts / "log", transcript(rng.choice(SIZES)))
        edit(rng, session.transcripts, transcript)
        edit(rng, rng.choice((session.plugin_data, session.home)), rng.randbytes)
        session.secrets += [SECRET] * (rng.random() < 0.02)
        workspace = describe(session.workspace)
        own = {path: facts for path, facts in describe(session.home).items() if path[:1] != b"."}
        home = describe(session.home, session.plugin_data) | {
            path: (*facts, b"".join(Redactor(session.secrets).file([content])))
            for path, (*facts, content) in describe(session.home, session.transcripts).items()
        }

        if rng.random() < 0.3:
            let_times_settle()
        if rng.random() < 0.1:  # As when the store refuses it.
            session.take_and_discard()
        taken = session.save(pin=(pin := rng.random() < 0.15))
        if rng.random() < 0.1:  # As when a turn loses its sandbox.
            session.record(Checkpoint.stored(session.row), pin=(pin := True))
        kept = {snapshot_of(session.row.workspace): workspace, snapshot_of(session.row.agent_home): own}
        for snapshot, expected in kept.items():
            assert without_dots(session.read(snapshot)) == expected
        assert session.read(snapshot_of(session.row.home)) == home
        pinned |= kept if pin else {}

        stored = session.stored()
        with session.store.db.transaction(writes=False) as tx:
            loose = set(checkpoints.unpinned_blobs(tx, ID))
        assert taken.home.packs <= loose <= {*taken.home.packs, *taken.workspace.packs, *(taken.agent_home.packs or ())}
        assert len(taken.home.packs) <= compaction.MAX_PACKS
        assert not (session.secrets and any(SECRET.encode() in data for data in stored.values()))
        deepest = max(deepest, len(taken.workspace.snapshot.layers))

        if (chance := rng.random()) < 0.03:
            session.erase_transcripts()
            assert not any(b"private" in data for data in session.stored().values())
        elif chance < 0.1:
            session.wake()
            assert describe(session.workspace) == workspace
        elif chance < 0.15:
            session.forget()
    assert pinned and deepest > 2
    for snapshot, expected in pinned.items():
        assert without_dots(session.read(snapshot)) == expected


def without_dots(described):
    """Leaves out the folders above the CLI's own."""
    return {path: facts for path, facts in described.items() if path[:1] != b"."}


def test_a_long_session_writes_little_and_stays_shallow(session):
    files, steps, written = 400, 300, []
    for name in range(files):
        (session.workspace / str(name)).write_text(str(name))
    whole = session.save(pin=True).workspace.snapshot.manifest_bytes
    for name in range(steps):
        append(session.workspace / str(name), b"more")
        snapshot = session.save(pin=name % 10 == 0).workspace.snapshot
        written.append(snapshot.size)
        assert len(snapshot.layers) <= math.log2(files) + 2 and snapshot.manifest_bytes < 2.5 * whole
        assert len(json.dumps(session.row.workspace)) < 1000
    assert sum(written) / steps < whole / 20
    assert session.read(snapshot) == describe(session.workspace)


def fill(session):
    for number in range(300):
        (folder := session.workspace / f"{number % 10}/{number % 30}").mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_text(str(number))
    let_times_settle()
    session.save()


@pytest.mark.parametrize("is_woken", [False, True])
def test_only_what_has_changed_is_listed_and_read(session, is_woken):
    fill(session)
    if is_woken:
        session.wake()
        let_times_settle()
    append(session.workspace / "1/11/41", b"more")
    shutil.rmtree(session.workspace / "2")
    snapshot = session.save().workspace.snapshot
    assert session.listed < 1000 and session.sent < 30
    assert session.read(snapshot) == describe(session.workspace)


def test_files_that_trade_places_unseen_by_their_times_are_saved(session):
    for name in "ab":
        (session.workspace / name).mkdir()
        (session.workspace / name / "file").write_text(name)
        os.utime(session.workspace / name / "file", (5, 5))
    session.save()
    session.wake()
    let_times_settle()
    for old, new in ("ac", "ba", "cb"):
        (session.workspace / old).rename(session.workspace / new)
    assert session.read(session.save().workspace.snapshot) == describe(session.workspace)


@pytest.mark.parametrize("moved", ["a", "b"])
def test_hard_links_stay_linked_when_the_folder_of_one_moves(session, moved):
    for name in "ab":
        (session.workspace / name).mkdir()
    (session.workspace / "a/file").write_text("shared")
    os.link(session.workspace / "a/file", session.workspace / "b/file")
    fill(session)
    (session.workspace / moved).rename(session.workspace / "c")
    session.save()
    session.wake()
    assert (session.workspace / "c/file").stat().st_nlink == 2


def test_a_file_that_is_away_while_it_is_asked_for_is_saved_the_next_time(session, monkeypatch):
    def away(path):
        raise FileNotFoundError(errno.ENOENT, "away")

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(saving, "_open", away)
        fill(session)
    assert b"0/0/0" not in session.read(session.last.workspace.snapshot)
    assert session.read(session.save().workspace.snapshot) == describe(session.workspace)


def test_a_write_through_a_map_is_saved_and_on_a_disk_reading_costs_nothing(session, monkeypatch):
    mount_point = next(folder for folder in session.workspace.parents if folder.is_mount())
    filesystem = saving._filesystem(str(mount_point))
    monkeypatch.setattr(saving, "_filesystem", lambda _: filesystem)
    fill(session)
    with (session.workspace / "0/0/0").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = memory.read().replace(b"0", b"1")
    for path in session.workspace.glob("*/*/*"):
        path.read_bytes()
    assert session.read(session.save().workspace.snapshot) == describe(session.workspace)
    assert filesystem and (session.listed < 1000) == (filesystem in (b"ext4", b"xfs", b"btrfs"))


def test_a_moved_file_is_not_stored_again(session):
    (session.workspace / "large").write_bytes(os.urandom(3 << 20))
    fill(session)
    (session.workspace / "large").rename(session.workspace / "moved")
    assert session.save().workspace.snapshot.size < 1000


def test_a_layer_does_not_keep_a_file_that_is_gone(session):
    for name in range(50):
        (session.workspace / str(name)).touch()
    session.save(pin=True)
    for name in ("large", *"abcdefg"):
        (session.workspace / name).write_bytes(os.urandom(100_000) * (name == "large"))
    session.save()
    (session.workspace / "large").unlink()
    session.save(pin=True)
    assert sum(map(len, session.stored().values())) < 10_000


def test_only_what_a_transcript_gains_is_sent_and_stored(session):
    log, steps, gain, written = session.transcripts / "log", 200, 3000, 0
    log.write_bytes(os.urandom(500_000))
    session.save()
    for step in range(steps):
        if step % 70 == 1:
            session.wake()
        append(log, os.urandom(gain))
        written += session.save().home.snapshot.size
        assert session.sent < gain + BLOCK_BYTES + 2000 and len(json.dumps(session.row.home)) < 1000
    assert written < 4 * steps * gain
    assert sum(map(len, session.stored().values())) < 1.1 * log.stat().st_size
    assert session.read(session.last.home.snapshot) == describe(session.home, session.transcripts, session.plugin_data)


def test_only_the_pages_of_a_database_that_change_are_sent_and_stored(session):
    rng, database, pages = random.Random(1), session.transcripts / "db", 100
    database.write_bytes(rng.randbytes(pages * BLOCK_BYTES))
    session.save()
    overwrite(database, 7 * BLOCK_BYTES, b"changed")
    assert session.save().home.snapshot.size < 1.2 * BLOCK_BYTES and session.sent < 1.2 * BLOCK_BYTES
    for _ in range(60):
        for page in rng.sample(range(pages), 10):
            overwrite(database, page * BLOCK_BYTES, rng.randbytes(BLOCK_BYTES))
        session.save()
        assert sum(map(len, session.stored().values())) < 2.2 * pages * BLOCK_BYTES
    assert session.read(session.last.home.snapshot) == describe(session.home, session.transcripts, session.plugin_data)


@pytest.mark.parametrize("start", [100, 3 * BLOCK_BYTES - 20, 3 * BLOCK_BYTES - 10])
def test_a_secret_that_is_half_written_at_a_checkpoint_leaves_neither_half(session, start):
    session.secrets, log, secret = [SECRET], session.transcripts / "log", SECRET.encode()
    (session.plugin_data / "shares the blob").write_bytes(os.urandom(50_000))
    log.write_bytes(b"." * start + secret[:20])
    session.save()
    append(log, secret[20:] + b".")
    session.save()
    assert content_of(session, log) == b"." * start + b"*" * len(secret) + b"."
    assert not any(secret[:20] in data or secret[20:] in data for data in session.stored().values())
    append(log, b"more")
    assert session.save().home.snapshot.size < 1000


@pytest.mark.parametrize("since", ["unchanged", "overwritten"])
def test_a_secret_that_becomes_known_later_leaves_the_blobs(session, since):
    log = session.transcripts / "log"
    log.write_bytes(SECRET.encode() + bytes(10 * BLOCK_BYTES))
    session.save()
    if since == "overwritten":
        overwrite(log, 0, bytes(100))
        session.save()
    assert any(SECRET.encode() in data for data in session.stored().values())
    session.secrets = [SECRET]
    session.save()
    assert not any(SECRET.encode() in data for data in session.stored().values())


def test_an_agent_that_leaves_nothing_out_is_understood(session, monkeypatch):
    """As in a container that was started before an upgrade."""
    log, chunks = session.transcripts / "log", saving._chunks
    monkeypatch.setattr(saving, "_chunks", lambda descriptor, offered, size: chunks(descriptor, [], size))
    log.write_bytes(os.urandom(50_000))
    session.save()
    append(log, b"more")
    assert session.save().home.snapshot.size < 1000 and session.sent > 50_000
    assert content_of(session, log) == log.read_bytes()


def test_a_manifest_with_its_packs_in_the_row_opens_and_is_built_on(session):
    """Written here as formats 0001 and 0002 wrote it."""
    path = bytes((session.transcripts / "log").relative_to(session.home))
    earlier = session.blobs.put(ID, b"..private..")
    record = struct.Struct(">cHqQ32sIQHH").pack
    listed = record(b"d", 0o755, 5, 0, bytes(32), 0, 0, len(path) - 4, 0) + path[:-4]
    listed += record(b"f", 0o644, 5, 7, b"#" * 32, 1, 2, len(path), 0) + path
    blob = session.blobs.put(ID, layer := zlib.compress(listed))
    with session.store.db.transaction() as tx:
        checkpoints.add_blob(tx, session.row, earlier, 11)
        checkpoints.add_blob(tx, session.row, blob, len(layer))
    session.row.home = {"packs": [blob, earlier], "offset": 0, "size": len(layer)}
    session.wake()
    assert session.read(session.last.home.snapshot)[path] == (records.FILE, 0o644, 5, b"private")
    append(session.transcripts / "log", b" and more")
    session.save()
    assert content_of(session, session.transcripts / "log") == b"private and more"
    assert session.stored().keys().isdisjoint({blob, earlier})


def content_of(session, path):
    index = manifest.Index(session.blobs, ID, session.last.home.snapshot)
    return b"".join(index.read(index.get(bytes(path.relative_to(session.home)))))
