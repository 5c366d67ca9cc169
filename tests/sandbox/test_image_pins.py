"""What goes into an image is what its pins describe, and nothing else."""

import json
import re
import shutil
import uuid
from contextlib import closing, suppress
from pathlib import Path

import docker
import pytest
from docker.errors import ImageNotFound

from orchestrator.sandbox import image_pins, image_sources
from orchestrator.sandbox.images import ImageError
from tests.support import manual
from tests.support.server import Server

ROOT = Path(__file__).parents[2]
RECIPES = [image_sources.BASE, *image_sources.shipped()]
FILES_OF = {
    "unpack": {"tarballs.txt"},
    "npm": {"package-lock.json"},
    "pip": {"requirements.txt"},
    "conda": {"conda.txt", "rattler.txt"},
}
FETCHES = re.compile(
    r"^ADD |https?://|(^|[(`]|-m )(\w+=\S+ )*(\S+/)?"
    r"(pip3?|pipx|uvx?|npm|npx|pnpm|yarn|corepack|conda|micromamba|curl|wget|git|cargo|go|gem|apt|apt-get) "
)
START = "FROM fumehood/base:tools\nCOPY pins /usr/local/share/fumehood/pins\n"
AS_ARM = """RUN sed -i 's/platform.machine()/"aarch64"/g' /usr/local/bin/pinned\n"""


def commands(dockerfile):
    text = re.sub(r"^#.*\n", "", dockerfile.read_text(), flags=re.M).replace("\\\n", " ")
    return [" ".join(each.removeprefix("RUN ").split()) for each in re.split(r"[\n;|]|&&", text)]


def fetching(dockerfile):
    """The commands that could download something, but for `pinned` and for apt, which checks signatures."""
    checked = re.compile(r"(DEBIAN_FRONTEND=\w+ )?apt-get (update$|install -y --no-install-recommends( \w[\w.+-]*)+$)")
    return [each for each in commands(dockerfile) if FETCHES.search(each) and not checked.match(each)]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_downloads_only_through_its_pins(name):
    folder = image_sources.folder_of(name)
    assert fetching(folder / "Dockerfile") == []
    steps = image_pins.steps((folder / "Dockerfile").read_text())
    assert len(steps) == sum(each.startswith("pinned ") for each in commands(folder / "Dockerfile")) > 0
    assert {file.name for file in (folder / "pins").iterdir()} == set().union(*(FILES_OF[kind] for kind in steps))
    for kind, packages in steps.items():
        text = (folder / "pins" / min(FILES_OF[kind])).read_text()
        if kind == "npm":
            named = json.loads(text)["packages"][""]["dependencies"]
            assert {f"{package}@{version}" for package, version in named.items()} == set(packages)
        else:
            assert text.splitlines()[0].endswith(f" for {' '.join(packages)}")


def test_the_search_for_downloads_finds_them(tmp_path):
    lines = [
        "npm install -g a",
        "/opt/x/bin/pip install b",
        "curl -O x",
        "HOME=/tmp python3 -m pip install d",
        "apt-get install -y --allow-unauthenticated c",
    ]
    (tmp_path / "Dockerfile").write_text("RUN true; " + "; \\\n  ".join(lines))
    assert fetching(tmp_path / "Dockerfile") == lines


def test_the_servers_images_download_only_by_hash():
    assert fetching(ROOT / "deploy/compose/engine/Dockerfile") == []
    installs = [each for each in fetching(ROOT / "Dockerfile") if not each.startswith("uv venv ")]
    assert len(installs) == 3
    for each in installs:
        assert "--require-hashes --only-binary :all:" in each or "--no-deps --require-build-hashes" in each


def test_every_pin_has_a_hash_and_no_host_and_the_manual_lists_the_gaps():
    gaps = set()
    for file in ROOT.glob("images/*/pins/*"):
        text = file.read_text()
        assert "://" not in text, file
        if file.name == "package-lock.json":
            for entry in list(json.loads(text)["packages"].values())[1:]:
                assert entry.get("inBundle") or entry["integrity"].startswith("sha512-"), file
        elif file.name in ("requirements.txt", "rattler.txt"):
            for line in text.replace("\\\n", "").splitlines()[1:]:
                assert re.fullmatch(r"[\w.-]+==\S+( ;[^-]+)?( +--hash=sha256:\w{64})+", line), file
        else:
            lines = text.splitlines()[1:]
            assert {line.split()[0] for line in lines} == {"x64", "arm64"}
            for line in lines:
                assert re.fullmatch(r"\w+ \S+ (sha512-\S{88}|\w{64})|arm64 unpinned", line), file
            gaps |= {file.parts[-3]} if "arm64 unpinned" in lines else set()
    assert gaps == {row[0] for row in manual.table("images.md", "arm64")}


def test_steps_are_read_as_people_write_them(tmp_path):
    dockerfile = """ARG VERSION="1.2.3"
        # RUN pinned conda /no such
        RUN true && pinned pip /opt/a \\
            # A comment in the middle.
            "a[x,y]==${VERSION}" b==2; pinned npm /opt/b @c/d@$VERSION
    """
    (tmp_path / "Dockerfile").write_bytes(b"\xef\xbb\xbf" + dockerfile.replace("\n", "\r\n").encode())
    found = image_pins.steps(image_pins.dockerfile_in(tmp_path))
    assert found == {"pip": ["a[x,y]==1.2.3", "b==2"], "npm": ["@c/d@1.2.3"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [("pinned npm /a a@1; pinned npm /b b@1", "two `pinned npm`"), ("pinned npm /a a@$OTHER", "'OTHER', which no ARG")],
)
def test_steps_that_cannot_be_pinned_are_named(line, message):
    with pytest.raises(ImageError, match=message):
        image_pins.steps(f"RUN {line}")


@pytest.fixture
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def own(tmp_path, engine):
    """Runs `fumehood images VERB own`, where `own` is a base with the recipe in `own.folder`."""
    tag = f"fumehood-test/{uuid.uuid4().hex}"
    server = Server(tmp_path, toml=f'[bases.own]\nextends = "goose"\nbuild = "own"\nimage = "{tag}"')

    def own(verb, *more, code=0):
        done = server.command("images", verb, "own", *more, timeout=900)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    own.folder = tmp_path / "own"
    own.folder.mkdir()
    own.write = (own.folder / "Dockerfile").write_text
    yield own
    with suppress(ImageNotFound):
        engine.images.remove(tag)


def spoil(file, after):
    """Changes each hash that follows the text `after`."""
    before, rest = file.read_text().split(after, 1)
    file.write_text(before + after + re.sub(r"(sha512-|sha256:|\.conda )[\w+/]{4}", r"\g<1>0000", rest))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "file", "after", "name"),
    [
        ("unpack /opt/x yarn@1.22.22", "tarballs.txt", "x64", "yarn@1.22.22"),
        ("npm /opt/x is-odd@3.0.1", "package-lock.json", "node_modules/is-number", "is-number@6.0.0"),
        # A package that npm itself would leave out without a word.
        ("npm /opt/x @lydell/node-pty@1.1.0", "package-lock.json", "modules/@lydell/node-pty-", "@lydell/node-pty-lin"),
        ("pip /opt/x python-dateutil==2.9.0.post0", "requirements.txt", "six==", "six=="),
        ("conda /opt/x libzlib==1.3.2", "conda.txt", "/libzlib", "linux-64/libzlib"),
    ],
)
def test_a_wrong_hash_fails_the_build(own, step, file, after, name):
    own.write(f"{START}RUN pinned {step}\n")
    assert own("pin").stdout.endswith("pins: renewed\n")
    own("build")
    spoil(own.folder / "pins" / file, after)
    assert re.search(rf"{name}\S* does not have the hash that is pinned", own("build", code=1).stderr)


@pytest.mark.slow
def test_a_new_version_needs_new_pins(own):
    own.write(f"{START}RUN pinned npm /opt/x is-number@6.0.0\n")
    own("pin")
    assert own("pin").stdout.endswith("pins: unchanged\n")
    own.write(f"{START}RUN pinned npm /opt/x is-number@7.0.0\n")
    assert "is not for is-number@7.0.0. Run `fumehood images pin`" in own("build", code=1).stderr
    own("pin")
    own("build")
    held = {"source": "npm", "name": "is-number", "version": "7.0.0", "folder": "/opt/x/node_modules/is-number"}
    assert held in json.loads(own("packages", "--json").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pinned npm /opt/x is-number@latest", "with an exact version"),
        ("pinned unpack /opt/x is-number@6.0.999", "registry has no is-number@6.0.999"),
        ("pinned gem /opt/x rake", "Cannot make sense of"),
        ("true", "has no `pinned` command"),
    ],
)
def test_what_cannot_be_pinned_is_refused_and_nothing_is_written(own, line, message):
    own.write(f"{START}RUN {line}\n")
    assert message in own("pin", code=1).stderr
    assert not (own.folder / "pins").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["claude-code", "cline", "codex", "gemini-cli", "opencode", "qwen-code"])
def test_the_arm64_packages_match_their_pins_and_take_their_patches(own, name):
    """They are unpacked, not run."""
    shutil.copytree(image_sources.folder_of(name), own.folder, dirs_exist_ok=True)
    own.write((own.folder / "Dockerfile").read_text().replace("ARG VERSION", f"{AS_ARM}ARG VERSION"))
    assert "Warning" not in own("build").stderr
    ours = [each for each in json.loads(own("packages", "--json").stdout) if each["folder"].startswith(f"/opt/{name}")]
    assert "arm64" in str(ours) and "x64" not in str(ours)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "code", "said"),
    [
        ("1.1.0", 0, "Warning: @lydell/node-pty-linux-ARCH@1.1.0 has no pin for arm64"),
        ("1.1.999", 1, "The npm registry has no @lydell/node-pty-linux-arm64@1.1.999, which arm64 needs."),
    ],
)
def test_a_gap_in_the_pins_is_a_warning_and_a_missing_package_an_error(own, version, code, said):
    package = f"@lydell/node-pty-linux-ARCH@{version}"
    own.write(f"{START}{AS_ARM}RUN pinned unpack /opt/x {package} # {uuid.uuid4()}\n")
    (own.folder / "pins").mkdir()
    (own.folder / "pins/tarballs.txt").write_text(f"# Written by `fumehood images pin` for {package}\narm64 unpinned\n")
    assert said in own("build", code=code).stderr


def test_an_image_holds_what_its_pins_say(tmp_path):
    found = json.loads(Server(tmp_path).command("images", "packages", "goose", "--json", check=True).stdout)
    held = {(each["source"], each["name"]): each["version"] for each in found}
    conda = re.findall(r"^x64 \S+/(\S+)-(\S+)-\S+ ", (ROOT / "images/base/pins/conda.txt").read_text(), re.M)
    assert {name: version for (source, name), version in held.items() if source == "conda"} == dict(conda)
    steps = image_pins.steps((ROOT / "images/base/Dockerfile").read_text())
    assert [f"uv=={held['python', 'uv']}"] == steps["pip"]
    assert [f"{name}@{held['npm', name]}" for name in ("pnpm", "yarn")] == steps["npm"]
    assert held["npm", "@aaif/goose-binary-linux-x64"] == image_sources.cli_version("goose")
    listing = ["dpkg-query", "--show", "--showformat", "${Package} ${Version}\n"]
    with closing(docker.from_env()) as engine:
        dpkg = engine.containers.run("fumehood/goose", listing, network_mode="none", remove=True).decode()
    assert {f"{each['name']} {each['version']}" for each in found if each["source"] == "debian"} == {*dpkg.splitlines()}


def test_an_image_that_is_not_built_has_no_list(own):
    assert "has not been built. Run `fumehood images build own`" in own("packages", code=1).stderr
