"""Answers, changes and files in a real browser."""

import io
import struct
import tarfile
import zlib
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.console.looking import HOSTILE, look, tab_to
from tests.protocol.checks import inline, message
from tests.support.client import ok, session_of
from tests.support.forge import checkout, git

NAME = "<img src=x onerror=alert(1)> #?%41\u202egnp.exe"
PROGRAM = "".join(f"def step_{number}():\n    return {number}\n" for number in range(20))
ANSWER = """\
## Result

| Case | Time |
|---|--:|
| `a\\|b` | 12 |

See [the guide](https://good.example@\u0435\u0445ample.com/guide?q=1), <https://example.com>,
[the code](/workspace/src/app.py:3),
![a chart](https://example.com/chart.png), [this](javascript:alert(1)) and [that](data:image/png;base64,AAAA).

    2**3 + 4**5

~~~python
return 2**3 + 4**5  # \u202e
~~~

<script>alert(1)</script>

1. **one**
   - ~~two~~
"""


def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = zlib.compress(bytes(1 + (width + 7) // 8) * height)
    head = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def unpacked(files):
    """A folder, since a file by itself cannot have every name."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, each in files.items():
            data, header = each if isinstance(each, bytes) else each.encode(), tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return inline(".", content.getvalue()) | {"fumehood_folder": True}


@pytest.fixture(scope="module")
def work(server, tmp_path_factory):
    """Three turns in a repository: one that changes all kinds of files, one that adds many, and one that answers."""
    folder = tmp_path_factory.mktemp("work")
    files = {
        "src/app.py": PROGRAM,
        "old.txt": "moved\n",
        "gone.txt": "a\n",
        "tool": "b\n",
        ".gitignore": "ignored\nnode_modules\n",
    }
    git(checkout(folder / "app", files), "bundle", "create", folder / "bundle", "--all")
    written = {
        "src/app.py": PROGRAM.replace("return 10", "return 100"),
        NAME: f"{HOSTILE}\nis_admin\u200b = 1 👩‍💻\r\n",
        "line\nfeed": b"\xffend",
        "README.md": f"# Title\n\nSee [the app](src/app.py).\n\n{HOSTILE}\n",
        "logo.txt": png(40, 30),
        "bomb.png": png(10_000, 10_000),
        "page.png": '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"><image href="//example.com/a"/></svg>',
        "data": b"\0\1",
    }
    moves = "mv old.txt new.txt; rm gone.txt; chmod +x tool; ln -s /etc/hostname link"
    many = "mkdir -p ignored node_modules/a; touch ignored/{1..450}; echo b > node_modules/a/b.js; seq 10500 > long"
    with server.client() as client:
        upload = ok(client.post("/v1/files", files={"file": (folder / "bundle").read_bytes()}))["id"]
        fields = {"fumehood_repository": {"file_id": upload}, "fumehood_check": "cat ./*.exe; exit 3"}
        harness, answer = client.ready_made("claude-code"), inline("answer", f"{ANSWER}\n{HOSTILE}".encode())
        first = client.run(message(f"Change it all\nrun {moves}", unpacked(written)), harness=harness, **fields)
        second = client.run(f"run {many}", after=first)
        last = client.run(message("run cat answer; rm answer", answer), after=second)
    return SimpleNamespace(id=session_of(last), first=first, second=second, origin=folder / "app")


def file_named(page, name):
    return page.locator("section.file").filter(has=page.get_by_role("heading", name=name))


def press(page, control):
    tab_to(page, control)
    page.keyboard.press("Enter")


def check_answer(page):
    answer = page.locator(".prose", has_text="Result").last
    answer.scroll_into_view_if_needed()
    expect(answer).to_have_attribute("data-state", "formatted")
    expect(answer.get_by_role("cell")).to_have_text(["a|b", "12"])
    expect(answer.locator("pre").nth(0)).to_have_text("2**3 + 4**5")
    expect(answer.locator("pre").nth(1)).to_have_text("return 2**3 + 4**5  # U+202E")
    expect(answer.locator("[data-kind=keyword]")).to_have_text("return")
    expect(answer.locator("ol strong, ol ul s")).to_have_text(["one", "two"])
    expect(answer.get_by_role("link", name="the guide")).to_have_attribute("rel", "noopener noreferrer nofollow")
    host = "\u0435\u0445ample.com".encode("idna").decode()
    for words in (
        f"the guide ({host}/guide?q=1), https://example.com, ",
        "Image: a chart (example.com/chart.png)",
        "[this](javascript:alert(1)) and that (data:image/png;base64,AAAA)",
        "<script>alert(1)</script>",
    ):
        expect(answer).to_contain_text(words)
    expect(answer.locator("img, script, iframe, svg, a:not([href^='http'], [href^='#/'])")).to_have_count(0)
    return answer


@pytest.mark.slow
def test_an_answer_is_shown_as_written_with_a_key_and_behind_a_link(server, client, sign_in, open_page, work):
    page = sign_in(server, f"/sessions/{work.id}")
    answer = check_answer(page)
    look(page, "answer")
    answer.get_by_role("link", name="the code").click()
    expect(file_named(page, "src/app.py")).to_contain_text("return 100")
    check_answer(open_page(server.url + ok(client.post(f"/v1/sessions/{work.id}/share"))["url"]))


@pytest.mark.slow
def test_an_answer_is_formatted_as_it_grows_and_stays_whole_if_that_fails(server, client, sign_in):
    running = client.start("say **First** words\ncount 100000 slowly", harness=client.ready_made("claude-code"))
    page = sign_in(server, f"/sessions/{session_of(running)}")
    expect(page.locator(".prose strong")).to_have_text("First")
    with page.expect_request("**/v1/render"):
        page.route("**/v1/render", lambda route: route.fulfill(status=429))
    numbers = page.locator(".prose").inner_text().split()[2:]
    expect(page.locator(".prose")).to_contain_text(str(len(numbers) + 10))
    page.unroute("**/v1/render")
    ok(client.post(f"/v1/responses/{running['id']}/cancel"))
    client.finished(running)
    expect(page.locator(".prose")).to_have_attribute("data-state", "formatted")
    first, words, *numbers = page.locator(".prose").inner_text().split()
    assert [first, words, *numbers] == ["First", "words", *map(str, range(1, len(numbers) + 1))]


@pytest.mark.slow
def test_changes_are_reviewed_by_keyboard(server, sign_in, work):
    page = sign_in(server, f"/sessions/{work.id}?tab=changes")
    expect(page.locator(".changes .check-result")).to_contain_text("later turns were not checked")
    tab_to(page, page.get_by_label("Changes of", exact=True))
    page.keyboard.press("ArrowDown")
    expect(page.locator(".total")).to_contain_text("12 files changed")
    assert page.url.endswith(work.first["id"])
    press(page, page.locator(".changes .check-result summary"))
    expect(page.locator(".changes .check-result summary")).to_contain_text("Check failed")
    expect(page.locator(".changes .check-result summary")).to_contain_text("exit code 3")
    expect(page.locator(".changes").get_by_label("The check's output")).to_contain_text(HOSTILE[:10])
    for name, words in {
        "old.txt → new.txt": "Its content is the same.",
        "gone.txt": "deleted",
        "tool": "now executable",
        "data": "A binary file: 2 B",
        "link": "/etc/hostname",
        "lineU+000Afeed": "U+FFFDend (no line feed at the end)",
        NAME.replace("\u202e", "U+202E"): "is_adminU+200B = 1 👩‍💻 CR",
    }.items():
        expect(file_named(page, name)).to_contain_text(words)
    expect(file_named(page, "gnp.exe")).to_contain_text("hidden characters")
    expect(page.locator("main img")).to_have_count(0)
    look(page, "changes")

    with page.expect_download() as saved:
        press(page, page.get_by_role("button", name="Download patch"))
    git(work.origin, "apply", saved.value.path())
    assert (work.origin / "new.txt").exists() and not (work.origin / "long").exists()

    app = file_named(page, "src/app.py")
    press(page, page.get_by_role("navigation", name="Changed files").get_by_role("button", name="app.py"))
    expect(app.get_by_role("button", expanded=True)).to_be_focused()
    expect(app.locator("[data-old='22'] del")).to_have_text("return 10")
    expect(app.locator("[data-new='22'] ins .edit")).to_have_text("100")
    expect(app.locator("ins [data-kind=keyword]")).to_have_text("return")
    page.keyboard.press("Enter")
    expect(app.locator(".line")).to_have_count(0)
    press(page, app.get_by_role("button", name="All lines"))
    expect(app.locator(".line")).to_have_count(41)

    page.get_by_label("Changes of", exact=True).select_option(work.second["id"])
    press(page, page.get_by_role("button", name="Show them"))
    press(page, page.get_by_role("button", name="Show more of the other 500 lines"))
    expect(file_named(page, "long").locator(".line")).to_have_count(10_500)


@pytest.mark.slow
def test_files_are_viewed_by_keyboard_and_none_of_them_runs(server, sign_in, work):
    page = sign_in(server, f"/sessions/{work.id}?tab=files")
    tree, viewer = page.get_by_role("navigation", name="Workspace"), page.locator("#viewer")
    press(page, tree.get_by_role("link", name="README.md"))
    expect(viewer.get_by_role("heading", name="Title")).to_be_visible()
    expect(tree.get_by_role("link", name="gone.txt")).to_have_count(0)
    look(page, "files-markdown")
    press(page, viewer.get_by_role("link", name="the app"))
    expect(viewer.locator("[data-new='22'] [data-kind=keyword]")).to_have_text("return")
    expect(tree.locator("[aria-current]")).to_contain_text("app.py")
    look(page, "files-code")

    for name, words in {
        "logo.txt": "40 × 30",  # noqa: RUF001
        "bomb.png": "This image is too large to show.",
        "page.png": '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)">',
        "data": "A binary file.",
        "link link": "A link to /etc/hostname.",
        "lineU+000Afeed": "U+FFFDend",
        "gnp.exe": "is_adminU+200B",
    }.items():
        tree.get_by_role("link", name=name).click()
        expect(viewer).to_contain_text(words)
        expect(page.locator("main img")).to_have_count(int(name == "logo.txt"))
    with page.expect_download() as saved:
        press(page, viewer.get_by_role("button", name="Download"))
    assert saved.value.path().read_bytes().startswith(HOSTILE.encode())

    for folder in ("node_modules", "a", "ignored"):
        tree.get_by_role("button", name=folder, exact=True).press("Enter")
    tree.get_by_role("button", name="Show more of the other 250").press("Enter")
    expect(tree.get_by_role("link", name="201 0 B")).to_be_focused()
    page.get_by_label("Find a file").fill("B.JS modules")
    expect(tree.get_by_role("link")).to_have_text(["node_modules/a/b.js2 B"])
    page.goto(f"{server.url}/#/sessions/{work.id}?tab=files&path=gone.txt")
    expect(page.get_by_text("The workspace does not have gone.txt now.")).to_be_visible()


@pytest.mark.slow
def test_files_and_changes_follow_a_turn_and_attachments_go_with_the_session(server, client, sign_in):
    notes = inline("notes.txt", b"first\n")
    first = client.run(message("run echo a > a; echo b > b", notes), harness=client.ready_made("claude-code"))
    page = sign_in(server, f"/sessions/{session_of(first)}")
    content = b"second\n"
    page.locator("input[type=file]").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": content})
    page.get_by_role("textbox").fill("run rm a")
    with page.expect_response("**/v1/files") as uploaded, page.expect_response("**/v1/responses") as started:
        page.keyboard.press("Control+Enter")
    expect(page.get_by_text("notes-2.txt")).to_be_visible()
    second = client.finished(started.value.json())
    tabs = page.locator("nav.tabs")
    tabs.get_by_role("link", name="Files").click()
    names = page.get_by_role("navigation", name="Workspace").locator(".name")
    expect(names).to_have_text(["b", "notes-2.txt", "notes.txt"])

    tabs.get_by_role("link", name="Changes").click()
    file_named(page, "notes.txt").get_by_role("button", expanded=True).click()
    running = client.start("run echo c >> b\nrun sleep 600", after=second)
    expect(page.locator("section.file ins").nth(1)).to_have_text("c")
    expect(file_named(page, "notes.txt").get_by_role("button", expanded=False)).to_be_visible()
    page.get_by_label("Changes of", exact=True).select_option(running["id"])
    expect(page.locator("section.file ins")).to_have_text(["c"])

    upload = f"/v1/files/{uploaded.value.json()['id']}"
    assert client.get(f"{upload}/content").content == content
    page.get_by_role("button", name="Delete").click()
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    assert client.get(upload).status_code == 404
