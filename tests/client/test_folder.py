import os

import pytest

from orchestrator.cli.client.folder import Folder, Unsaved


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/mine").write_text("mine")
    yield tmp_path / "out"
    assert sorted(os.listdir(tmp_path)) == ["out", "outside"]
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"mine": "mine"}
    assert not list((tmp_path / "out").glob(".fumehood-*"))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "../outside/mine",
        "a/../../x",
        "{outside}/mine",
        "",
        ".",
        "link/mine",
        "link/new/x",
        ".git/config",
        "a/.GIT",
        "x" * 300,
    ],
)
def test_a_name_cannot_lead_outside(out, name, overwrite):
    (out / "link").symlink_to(out.parent / "outside")
    with pytest.raises(Unsaved):
        Folder(out, overwrite=overwrite).save(name.format(outside=out.parent / "outside"), [b"theirs"])
    assert os.listdir(out) == ["link"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(("link", "target"), [(os.symlink, "mine"), (os.symlink, "absent"), (os.link, "mine")])
def test_a_link_is_not_written_through(out, link, target, overwrite):
    link(out.parent / "outside" / target, out / "a")
    taken = Folder(out, overwrite=overwrite).save("a", [b"theirs"])
    assert taken == ("a" if overwrite else "a-2")
    assert (out / taken).read_text() == "theirs"


def test_the_users_file_stays_and_a_repeat_adds_nothing(out):
    (out / "a.txt").write_text("mine")
    assert [Folder(out, overwrite=False).save("a.txt", [data]) for data in (b"mine", b"x", b"x", b"y")] == [
        "a.txt",
        "a-2.txt",
        "a-2.txt",
        "a-3.txt",
    ]
    assert (out / "a.txt").read_text() == "mine"


def test_two_names_that_become_one_are_both_kept(out):
    folder = Folder(out, overwrite=True)
    assert [folder.save(name, [name.encode()]) for name in ("a\nb", r"a\nb")] == [r"a\nb", r"a\nb-2"]


def test_a_broken_download_replaces_nothing(out):
    def broken():
        yield b"half"
        raise RuntimeError

    (out / "a").write_text("mine")
    with pytest.raises(RuntimeError):
        Folder(out, overwrite=True).save("a", broken())
    assert (out / "a").read_text() == "mine"
