"""Replaces the agent's `__main__` in a test image. It behaves until the workspace holds a file `misbehave`."""

import os
import stat
from pathlib import Path

from sandbox_agent import calls, durable, jobs, layout, link, records, saving

TRIGGER = Path(layout.WORKSPACE, "misbehave")
Kind = link.Kind
FILE, FOLDER, SYMLINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
real_scan, real_read, real_status = saving.scan, saving.read, calls.Calls._status
real_mark_stored = durable.DurableStream.mark_stored


def listed(path, mode=FILE, size=1, target=b""):
    return records.LISTED.pack(mode, size, 0, 0, 0, hash(path) % 2**63, len(path), len(target)) + path + target


def chunk(size):
    return records.CHUNK.pack(size) + bytes(size)


def acknowledge_too_much(wire, number):
    wire._received += 1000
    wire.send(Kind.END, number)


def print_noise(wire, number):
    os.set_blocking(1, True)
    while True:
        os.write(1, bytes(1 << 20))


FRAMES = {
    "oversized-frame": lambda wire, number: wire.send(Kind.DATA, number, bytes(link.MAX_PAYLOAD + 1)),
    "unknown-frame": lambda wire, number: wire.send(99, number),
    "short-credit": lambda wire, number: wire.send(Kind.CREDIT, number, b"1"),
    "servers-channel": lambda wire, number: wire.send(Kind.OPEN, 1001),
    "channel-flood": lambda wire, number: [wire.send(Kind.OPEN, 10**6 + 2 * each) for each in range(2000)],
    "false-acknowledgement": acknowledge_too_much,
    "noise": print_noise,
}
LISTINGS = {
    "parent-path": listed(b"../escaped"),
    "absolute-path": listed(b"/escaped"),
    "path-through-link": listed(b"out", SYMLINK, target=b"/tmp") + listed(b"out/escaped"),
    "device": listed(b"escaped", stat.S_IFBLK),
    "short-listing": listed(b"escaped")[:-1],
    "huge-size": listed(b"escaped", size=2**62),
}
CONTENTS = {
    "endless-file": [records.CONTENT, *[chunk(records.MAX_CHUNK)] * 1000],
    "huge-chunk": [records.CONTENT, records.CHUNK.pack(2**32 - 1)],
    "short-file": [records.CONTENT, chunk(100)[:50]],
    "unsent-file": [records.SAME],
}
STATUSES = {"malformed-status": {"exhausted": 7}, "oversized-status": {"stderr": "x" * (1 << 20)}}


def mode():
    return TRIGGER.read_text().strip() if TRIGGER.exists() else ""


def scan(channel, base, *arguments, **keywords):
    how = mode() if base == layout.WORKSPACE and not keywords["roots"] else ""
    if how in FRAMES:
        FRAMES[how](channel._channels.link, channel._number)
    elif how in LISTINGS or how in CONTENTS:
        yield from jobs.write(channel, LISTINGS.get(how, listed(b"escaped")))
    else:
        yield from real_scan(channel, base, *arguments, **keywords)


def read(channel, base, *arguments, **keywords):
    if base == layout.WORKSPACE and mode() in CONTENTS:
        for part in CONTENTS[mode()]:
            yield from jobs.write(channel, part)
    else:
        yield from real_read(channel, base, *arguments, **keywords)


if __name__ == "__main__":
    saving.scan, saving.read = scan, read
    calls.Calls._status = lambda self, id: STATUSES.get(mode()) or real_status(self, id)
    durable.DurableStream.mark_stored = lambda self, offset: mode() == "deaf" or real_mark_stored(self, offset)
    import sandbox_agent.real_main  # noqa: F401
