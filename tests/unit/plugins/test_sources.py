"""Folders, archives and git remotes, with what a stranger could put in them."""

import io
import os
import stat
import tarfile
import zipfile

import pytest

from orchestrator.cli.client import sources
from orchestrator.cli.client.sources import open_listed, open_source
from orchestrator.cli.terminal import Failure
from orchestrator.plugins.published import Remote
from tests.support.forge import checkout, forge, git, publish, write

LINKS = {"same": "d/a", "folder": "d", "through": "folder/a", "out": "../secret", "loop": "loop", "d/up": ".."}
LINKED = dict.fromkeys(("d/a", "same", "folder/a", "through"), b"a")


def contents(source):
    return {path: read() for path, read in source.tree.files.items()}


def failure(*arguments):
    with pytest.raises(Failure) as caught:
        contents(open_source(*arguments))
    return str(caught.value)


def tar(path, members, mode="w:gz"):
    """A member is bytes, or a type and a target."""
    with tarfile.open(path, mode) as archive:
        for name, member in members:
            info, content = tarfile.TarInfo(name), member if isinstance(member, bytes) else b""
            info.size = len(content)
            info.type, info.linkname = (tarfile.REGTYPE, "") if isinstance(member, bytes) else member
            archive.addfile(info, io.BytesIO(content))
    return str(path)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tars_links_are_followed_only_within_it(tmp_path, mode):
    (tmp_path / "secret").write_text("mine")
    links = LINKS | {"absolute": str(tmp_path / "secret")}
    members = [("./kit-1/d/a", b"a"), *((f"kit-1/{name}", (tarfile.SYMTYPE, to)) for name, to in links.items())]
    members += [("kit-1/hard", (tarfile.LNKTYPE, "kit-1/d/a")), ("kit-1/pipe", (tarfile.FIFOTYPE, ""))]
    source = open_source(
        tar(tmp_path / "kit.tar.gz", [*members, ("kit-1/.git/config", b""), ("._kit-1", b"")], mode), None
    )
    assert contents(source) == LINKED | {"hard": b"a"}
    assert set(source.tree.left_out) == {"out", "loop", "d/up", "absolute", "pipe"}
    assert (source.tree.name, source.record["archive"], len(source.record["sha256"])) == ("kit-1", "kit.tar.gz", 64)
    assert sorted(os.listdir(tmp_path)) == ["kit.tar.gz", "secret"]


def test_a_zip_from_any_system_is_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "kit.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("skills\\a\\SKILL.md", "__MACOSX/skills/x", "skills/"):
            archive.writestr(name, "" if name.endswith("/") else "a")
        (link := zipfile.ZipInfo("skills/link")).external_attr = stat.S_IFLNK << 16
        archive.writestr(link, "../../secret")
    source = open_source(str(path), None)
    assert (source.tree.name, contents(source)) == ("kit", {"skills/a/SKILL.md": b"a"})
    assert list(source.tree.left_out) == ["skills/link"]
    path.write_bytes(path.read_bytes()[:40])
    assert "cannot be read as a zip or tar archive" in failure(str(path), None)


def test_an_archive_is_bounded_and_may_not_lead_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 100_000)
    monkeypatch.setattr(sources, "MAX_ENTRIES", 30)
    multiplied = [(f"d/{n}", b"") for n in range(6)] + [(f"l{n}", (tarfile.SYMTYPE, "d")) for n in range(6)]
    for members, words in (
        ([("../up", b"")], "leads outside"),
        ([("/a\x1b[2J", b"")], r"/a\x1b[2J, which leads outside"),
        ([("a", b"1"), ("./a", b"2")], "twice"),
        ([("a", bytes(200_000))], "100000 bytes"),
        ([(str(n), b"") for n in range(31)], "30 entries"),
        (multiplied, "30 entries"),
    ):
        assert words in failure(tar(tmp_path / "a.tgz", members), None)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(200_000))
    assert "100000 bytes" in failure(str(tmp_path / "a.zip"), None)


def test_a_folders_link_to_the_outside_is_refused_where_it_would_be_sent(tmp_path):
    write(tmp_path, {"secret": "mine", "kit/d/a": "a", "kit/.git/config": ""})
    for name in ("same", "folder", "through"):
        (tmp_path / "kit" / name).symlink_to(LINKS[name])
    assert contents(open_source(str(tmp_path / "kit"), None)) == LINKED
    (tmp_path / "kit/out").symlink_to(tmp_path / "secret")
    assert "out is a link" in failure(str(tmp_path / "kit"), None)
    assert list(open_source(str(tmp_path / "kit"), None).tree.under("d").files) == ["a"]


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A repository that asks for a filter and a submodule, and a user whose git would run a hook and that filter."""
    files = {
        "d/a": "a",
        ".gitattributes": "* filter=mine export-ignore\n",
        ".gitmodules": '[submodule "sub"]\npath = sub',
    }
    work = checkout(tmp_path / "work", files)
    for name, target in LINKS.items():
        (work / name).symlink_to(target)
    git(work, "add", ".")
    git(work, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    git(work, "commit", "-qm", "second")
    git(work, "tag", "-am", "first", "v1", "HEAD~")
    publish(work, tmp_path, "kit.git")
    ran = f"touch {tmp_path}/ran"
    write(tmp_path, {"hooks/reference-transaction": f"#!/bin/sh\n{ran}\n"})
    (tmp_path / "hooks/reference-transaction").chmod(0o755)
    settings = f'[core]\nhooksPath = {tmp_path}/hooks\n[filter "mine"]\nsmudge = {ran}\n[protocol]\nallow = always\n'
    write(tmp_path, {"gitconfig": f'{settings}[url "ext::{ran} #"]\ninsteadOf = https://rewritten.test\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    monkeypatch.setenv("no_proxy", "*")
    with forge(tmp_path) as served:
        yield served.url.replace("//", "//ci:made-up@") + "/kit.git", work
    assert not (tmp_path / "ran").exists()


def test_a_remote_is_read_with_no_checkout_and_recorded_with_no_credential(remote, tmp_path, monkeypatch, capsys):
    url, work = remote
    shown, first = url.replace("ci:made-up@", ""), git(work, "rev-parse", "HEAD~")
    source = open_source(url, None)
    assert (source.tree.name, source.record) == ("kit", {"url": shown, "commit": git(work, "rev-parse", "HEAD")})
    assert LINKED.items() <= contents(source).items()
    assert set(source.tree.left_out) == {"out", "loop", "d/up", "sub"}
    assert open_source(f"{url}#v1", None).record == {"url": shown, "ref": "v1", "commit": first}
    assert open_source(str(work), first).record["commit"] == open_listed(Remote(url, "v1"), source).record["commit"]
    said = failure(url, "absent")
    assert f"Cannot fetch absent of {shown}" in said
    assert "made-up" not in said + capsys.readouterr().err

    assert "transport 'ext' not allowed" in failure("https://rewritten.test", None)
    for ref in ("--upload-pack=x", "+a", "a:b", "*"):
        assert "should be a branch" in failure(url, ref)
    for listed in (f"file://{work}", str(work), f"ext::touch {tmp_path}/ran", "ssh://-oX=y/a", "git://forge.test/a"):
        with pytest.raises(Failure, match=r"only https and ssh|A git URL looks like"):
            open_listed(Remote(listed, None), source)

    monkeypatch.setattr(sources, "MAX_BYTES", 2_000_000)
    for content in (os.urandom, bytes):  # Too much to download, and then too much once it is inflated.
        write(work, {f"large/{number}": content(800_000) for number in range(3)})
        git(work, "add", "large")
        git(work, "commit", "-qm", "large")
        assert "2000000 bytes" in failure(str(work), "main")
