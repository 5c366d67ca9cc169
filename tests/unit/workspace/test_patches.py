"""Patches made from snapshots, held to the real git. FUZZ_SEEDS sets how many cases the seeded tests try."""

import hashlib
import os
import random
import shutil
import stat

import pytest

from orchestrator.cli.client import applying
from orchestrator.cli.client.git import GitFailed
from orchestrator.store.blobs import Blobs
from orchestrator.workspace import changes, git_index, manifest, patch
from orchestrator.workspace.hunks import Differ
from orchestrator.workspace.ignores import Budget, Ignores, TooMuchWork
from orchestrator.workspace.manifest import Entry, Index
from sandbox_agent import records
from tests.support import trees
from tests.support.forge import checkout, git, write

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 30)))


@pytest.fixture
def snapshot(tmp_path):
    blobs = Blobs(tmp_path / "blobs", 0)

    def take(folder):
        root, entries = bytes(folder), []
        with blobs.draft("session") as draft:
            for full in [*trees.walk(root), *(root + b"/" + name for name in (b".git/index", b".git/info/exclude"))]:
                if not os.path.lexists(full):
                    continue
                path, mode = os.path.relpath(full, root), os.lstat(full).st_mode
                if stat.S_ISREG(mode):
                    with open(full, "rb") as file:
                        data = file.read()
                    place = (len(data), hashlib.sha256(data).digest(), draft.name, draft.size)
                    entries.append(Entry(path, records.FILE, stat.S_IMODE(mode), 0, b"", *place))
                    draft.write(data)
                elif stat.S_ISLNK(mode):
                    entries.append(Entry(path, records.SYMLINK, 0o777, 0, os.readlink(full)))
                else:
                    entries.append(Entry(path, records.FOLDER, 0o755, 0))
            return Index(blobs, "session", manifest.finish_snapshot(draft, entries))

    return take


def patch_file(folder, base, before, after, max_text=1 << 20):
    found = changes.between(base, before, after, Budget(10**7))
    (path := folder / "changes.patch").write_bytes(b"".join(patch.write(found, after.read, max_text)))
    return path


def not_ignored(folder):
    listed = git(folder, "ls-files", "-z", "--others", "--exclude-standard")
    return {os.fsencode(name) for name in listed.split("\0") if name}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_checkout_comes_to_equal_the_workspace_whole_or_turn_by_turn(tmp_path, snapshot, seed):
    rng, workspace = random.Random(seed), tmp_path / "workspace"
    workspace.mkdir()
    trees.change(workspace, rng, 40)
    checkout(workspace, {})
    whole, stepwise, plain = (shutil.copytree(workspace, tmp_path / name, symlinks=True) for name in "abc")
    base = before = snapshot(workspace)
    for _ in range(2):
        trees.change(workspace, rng, 20)
        applying.apply(stepwise, patch_file(tmp_path, base, before, before := snapshot(workspace)))
        assert trees.state(stepwise) == trees.state(workspace)
    made = patch_file(tmp_path, base, base, before, max_text=rng.choice([100, 1 << 20]))
    applying.apply(whole, made)
    git(plain, "apply", "--allow-empty", made)
    assert trees.state(whole) == trees.state(plain) == trees.state(workspace)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_ignored_is_what_git_ignores(tmp_path, snapshot, seed):
    rng, folder = random.Random(seed), checkout(tmp_path / "workspace", {})
    names = ["a", "b", "ab", "a.c", "B1", "a b", "[a]", "#a", "!a", "a*", "é"]
    pieces = [*names, "*", "*", "**", "?", "*.c", "a*", "[ab]", "[!a]*", "[^a]", "[a-c]b", "[[:upper:]][[:digit:]]"]
    pieces += ["\\[a]", "\\#a", "\\!a", "a\\*", "a\\ b", "[]a]", "a\\ "]

    def rules():
        lines = [
            rng.choice(["", "", "", "!", "/", "!/"]) + "/".join(rng.choices(pieces, k=rng.choice([1, 1, 2, 3])))
            for _ in range(rng.randint(0, 8))
        ]
        return "".join(line + rng.choice(["\n", "\n", "/\n", " \n", "\r\n"]) for line in lines)

    folders = ["", *("/".join(rng.choices(names[:5], k=rng.randint(1, 3))) for _ in range(8))]
    write(folder, {f"{each}/.gitignore".lstrip("/"): rules() for each in folders} | {".git/info/exclude": rules()})
    files = {f"{each}/{name}".lstrip("/") for each in folders for name in rng.sample(names, 6)}
    write(folder, {name: "" for name in files if not (folder / name).exists()})
    ignores = Ignores(snapshot(folder), Budget(10**7))
    assert {path for path in trees.state(folder) if not ignores.covers(path)} == not_ignored(folder)


@pytest.mark.parametrize("index_version", ["2", "3", "4"])
def test_a_file_counts_if_it_came_in_or_was_added_by_force(tmp_path, snapshot, index_version):
    folder = checkout(tmp_path / "workspace", {".gitignore": "*.log\nout/\n", "kept.log": "old\n"})
    base, deep = snapshot(folder), f"out/{'x' * 200}/forced"
    write(folder, {"kept.log": "new\n", "new.log": "1", "out/a": "2", deep: "3", "out/y": "4", "z.txt": "5"})
    git(folder, "add", "--force", deep)
    git(folder, "add", "--force", "--intent-to-add", "out/y")
    git(folder, "update-index", "--index-version", index_version)
    found = changes.between(base, base, snapshot(folder), Budget(10**6))
    assert [change.new.path.decode() for change in found] == ["kept.log", deep, "out/y", "z.txt"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_index_lists_only_what_exists(tmp_path, seed):
    rng, folder = random.Random(seed), checkout(tmp_path, {"a/b": "", "a/c": "", "d": ""})
    git(folder, "update-index", "--index-version", rng.choice("24"))
    for _ in range(200):
        data = bytearray((folder / ".git/index").read_bytes())
        for _ in range(rng.randint(1, 6)):
            data[rng.randrange(len(data))] = rng.choice([0, 0xFF, 0x80, 0x40, rng.randrange(256)])
        assert git_index.paths(bytes(data[: rng.randrange(len(data) * 2)]), {b"a/b"}) <= {b"a/b"}


def test_a_turn_that_changes_what_is_ignored_still_adds_up(tmp_path, snapshot):
    workspace = checkout(tmp_path / "workspace", {".gitignore": "hidden\n"})
    copy, base = shutil.copytree(workspace, tmp_path / "copy"), snapshot(workspace)
    write(workspace, {"hidden": "1", "shown": "2"})
    applying.apply(copy, patch_file(tmp_path, base, base, first := snapshot(workspace)))
    write(workspace, {".gitignore": "shown\n"})
    applying.apply(copy, patch_file(tmp_path, base, first, snapshot(workspace)))
    assert set(trees.state(copy)) == {b".gitignore", b"hidden"}


def test_patterns_that_would_backtrack_are_quick_and_a_flood_of_them_is_refused(tmp_path, snapshot):
    name = "/".join(["a"] * 40) + "/" + "a" * 250
    folder = checkout(tmp_path / "workspace", {})
    write(folder, {".gitignore": "*a" * 100 + "b\n" + "**/a/" * 30 + "b\n", name: ""})
    assert not Ignores(snapshot(folder), Budget(100_000)).covers(name.encode())
    write(folder, {".gitignore": "x\n" * 10_000})
    with pytest.raises(TooMuchWork):
        Ignores(snapshot(folder), Budget(100_000)).covers(name.encode())


def test_a_small_edit_is_a_small_hunk_and_a_hard_one_still_applies(tmp_path):
    old = [b"line %d\n" % number for number in range(50_000)]
    new = [b"edited\n" if number % 10_000 == 9 else line for number, line in enumerate(old)]
    assert b"".join(Differ().hunks(b"".join(old), b"".join(new))).count(b"\n") == 5 * 9
    new = [b"edited\n" if number % 2 else line for number, line in enumerate(old)]
    (tmp_path / "a").write_bytes(b"".join(old))
    git(tmp_path, "apply", input=b"--- a/a\n+++ b/a\n" + b"".join(Differ().hunks(b"".join(old), b"".join(new))))
    assert (tmp_path / "a").read_bytes() == b"".join(new)


def creating(path, mode="100644", text="theirs"):
    return f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}\n"


@pytest.mark.parametrize(
    "hostile",
    [
        creating(".git/hooks/pre-commit", "100755"),
        creating("sub/.GIT/config"),
        creating("../outside/new"),
        creating("link/new"),
        creating("made", "120000", "../outside") + "\\ No newline at end of file\n" + creating("made/new"),
        creating("store/hooks/pre-commit", "100755"),
        creating("mine"),
        creating("new/folder/" + "x" * 300),
        "diff --git a/../outside/secret b/stolen\nsimilarity index 100%\ncopy from ../outside/secret\ncopy to stolen\n",
        "diff --git a/full/tracked b/full/tracked\ndeleted file mode 100644\n" + creating("full"),
        "this is no patch\n@@ nonsense",
    ],
)
def test_a_patch_that_cannot_be_applied_whole_changes_nothing(tmp_path, hostile):
    top = checkout(tmp_path / "top", {"mine": "mine\n", "edited": "old\n", "gone/file": "", "full/tracked": ""})
    write(tmp_path, {"outside/secret": "secret", "top/full/ignored": "1"})
    (top / "link").symlink_to("../outside")
    git(top, "init", "-q", "--separate-git-dir", top / "store")
    harmless = "diff --git a/edited b/edited\n--- a/edited\n+++ b/edited\n@@ -1 +1 @@\n-old\n+new\n" + creating("a/b")
    harmless += "diff --git a/gone/file b/gone/file\ndeleted file mode 100644\n"
    (tmp_path / "p").write_text(harmless + hostile if hostile.startswith("diff") else hostile)
    before = trees.state(tmp_path), trees.walk(bytes(tmp_path))
    with pytest.raises(GitFailed):
        applying.apply(top, tmp_path / "p")
    assert (trees.state(tmp_path), trees.walk(bytes(tmp_path))) == before


def test_applying_runs_no_filter(tmp_path):
    top = checkout(tmp_path / "top", {".gitattributes": "* filter=mine text eol=crlf\n"})
    git(top, "config", "filter.mine.smudge", f"touch {tmp_path}/ran; cat")
    (tmp_path / "p").write_text(creating("new"))
    applying.apply(top, tmp_path / "p")
    assert (top / "new").read_bytes() == b"theirs\n" and not (tmp_path / "ran").exists()
