"""Seeded changes to a folder, of every kind that git can record. It also runs in a sandbox: trees.py SEED"""

import os
import random
import shutil
import sys

NAMES = [b"a", b"b.txt", b"c.log", b"dir", b"sub", b"my file", b" lead", b"trail ", b"caf\xc3\xa9", b"\xff\xfe"]
NAMES += [b'q"uote', b"back\\slash", b"tab\there", b"new\nline", b"-dash", b"b", b"dev", b"null", b"build"]
LINES = [b"\n", b"one\n", b"two\r\n", b"--- a/x\n", b"+++ b/x\n", b"@@ -1 +1 @@\n", b"\\ No newline\n", b"\xe9\n"]
LINES += [b"diff --git a/x b/x\n", b"space \n", b"bare\rreturn\n", b"\x0c\n", b"-- \n"]


def content(rng):
    if rng.random() < 0.2:
        return b"\0" + rng.randbytes(rng.choice([0, 1, 40, 51, 52, 3000]))
    lines = [rng.choice([*LINES, b"%d\n" % rng.randrange(1000)]) for _ in range(rng.choice([0, 1, 3, 30, 300]))]
    return b"".join(lines)[: rng.choice([None, None, -1])]


def walk(root):
    """Every path but those of .git, sorted."""
    found = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != b".git"]
        found += [os.path.join(folder, name) for name in (*folders, *files) if name != b".git"]
    return sorted(found)


def state(root):
    """What git can record of each file."""
    root = os.fsencode(root)

    def of(path):
        if os.path.islink(path):
            return "link", os.readlink(path)
        with open(path, "rb") as file:
            return bool(os.stat(path).st_mode & 0o100), file.read()

    return {os.path.relpath(path, root): of(path) for path in walk(root) if not _is_folder(path)}


def change(root, rng, steps):
    root = os.fsencode(root)
    for _ in range(steps):
        paths = walk(root)
        new = os.path.join(rng.choice([root, *filter(_is_folder, paths)]), rng.choice(NAMES))
        old = rng.choice(paths or [new])
        is_file = os.path.isfile(old) and not os.path.islink(old)
        action = rng.choice(
            ["write", "write", "write", "folder", "link", "remove", "move", "copy", "edit", "edit", "mode"]
        )
        if action in ("write", "folder", "link"):
            _create(rng.choice([new, new, old]), action, rng)
        elif action == "remove":
            _remove(old)
        elif action == "move" and paths and not (new + b"/").startswith(old + b"/") and not old.startswith(new + b"/"):
            _remove(new)
            os.rename(old, new)
        elif action == "copy" and is_file and not os.path.lexists(new):
            shutil.copy(old, new)
        elif action == "mode" and is_file:
            os.chmod(old, os.stat(old).st_mode ^ 0o111)
        elif action == "edit" and is_file:
            with open(old, "r+b") as file:
                lines = file.readlines()
                for _ in range(rng.randint(1, 4)):
                    at = rng.randint(0, len(lines))
                    lines[at : at + rng.randint(0, 3)] = rng.choices(LINES, k=rng.randint(0, 3))
                file.seek(0)
                file.truncate(file.write(b"".join(lines)))


def _create(path, kind, rng):
    _remove(path)
    if kind == "link":
        # None leads to itself: git cannot put a folder in the place of one that does.
        os.symlink(rng.choice([b"..", b".", b"/nowhere", b"other file", b"\xff\n"]), path)
        return
    if kind == "folder":
        os.mkdir(path)
        path = os.path.join(path, rng.choice(NAMES))
    with open(path, "wb") as file:
        file.write(content(rng))


def _is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path):
    if _is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


if __name__ == "__main__":
    change(".", random.Random(int(sys.argv[1])), 40)
