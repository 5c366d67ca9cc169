"""Edits of an environment's source, which never hold its whole tree."""

import random
from itertools import count, islice

import pytest

from orchestrator.environments.source import with_entries, without
from orchestrator.protocol.errors import UhpError
from orchestrator.workspace.manifest import Entry
from sandbox_agent.records import FILE, FOLDER

NAMES = (b"a", b"a!", b"a.b", b"b")  # Two of them sort before a slash.


def made(rng, time):
    path = b"/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
    return Entry(path, rng.choice((FILE, FOLDER)), rng.choice((0o644, 0o755)), time)


def placed(tree, entries):
    """None if a path would be both a file and a folder."""
    tree = {entry.path: entry for entry in tree}
    for entry in entries:
        parts = entry.path.split(b"/")
        for new in (*(Entry(b"/".join(parts[:n]), FOLDER, 0o755, entry.mtime) for n in range(1, len(parts))), entry):
            if tree.setdefault(new.path, new).kind != new.kind:
                return None
        tree[entry.path] = entry
    return sorted(tree.values(), key=lambda entry: entry.path.split(b"/"))


@pytest.mark.parametrize("seed", range(20))
def test_edits_agree_with_a_tree_in_memory(seed):
    rng, tree = random.Random(seed), []
    for time in range(60):
        entries = [made(rng, time) for _ in range(rng.randint(0, 3))]
        if (expected := placed(tree, entries)) is None:
            with pytest.raises(UhpError, match="both a file and a folder"):
                list(with_entries(tree, entries))
        else:
            tree = list(with_entries(tree, entries))
            assert tree == expected
        if (path := made(rng, time).path) in {entry.path for entry in tree}:
            expected = [entry for entry in tree if not (entry.path + b"/").startswith(path + b"/")]
            tree = list(without(tree, path))
            assert tree == expected
        else:
            with pytest.raises(UhpError, match="no such file"):
                list(without(tree, path))


def test_only_a_file_that_is_replaced_keeps_its_mode():
    program, new = Entry(b"a", FILE, 0o755, 0), [Entry(name, FILE, 0o644, 1) for name in (b"a", b"b")]
    assert [(each.mode, each.mtime) for each in with_entries([program], new, keep_modes=True)] == [
        (0o755, 1),
        (0o644, 1),
    ]


def test_a_tree_is_read_only_as_far_as_the_result():
    endless = (Entry(b"%09d" % number, FILE, 0o644, 0) for number in count())
    edited = without(with_entries(endless, [Entry(b"0", FILE, 0o644, 0)]), b"000000000")
    assert [entry.path for entry in islice(edited, 2)] == [b"0", b"000000001"]
