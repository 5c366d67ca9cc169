"""What a reviewer's client needs: text as trees, changes by file, and attachments that go with their session."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.protocol.checks import message, nonce
from tests.support.client import Client, eventually, ok, refusal, session_of, tool_output
from tests.support.forge import checkout, git
from tests.support.server import Server


def node(tag, *children, **facts):
    return {"tag": tag, **facts, "children": list(children)}


def rendered(client, *texts, path="/v1/render"):
    texts = [{"text": text} if isinstance(text, str) else text for text in texts]
    return [each["nodes"] for each in ok(client.post(path, json={"texts": texts}))["data"]]


def words(nodes):
    return "".join(each if isinstance(each, str) else words(each["children"]) for each in nodes)


def attachment(client, name, content, purpose="fumehood_attachment"):
    file = ok(client.post("/v1/files", files={"file": (name, content)}, data={"purpose": purpose}))
    return {"type": "input_file", "file_id": file["id"]}


def test_markdown_and_code_become_plain_nodes(client):
    row = node("tr", node("th", "a", align="right"))
    one = node("span", "1", kind="constant")
    cases = {
        "    2**3**4": [node("pre", "2**3**4")],
        "~~~nothing\n2**3**4\n~~~": [node("pre", "2**3**4", language="nothing")],
        "```PY title\r\nx = 1": [node("pre", "x = ", one, language="PY")],
        "|a|\n|-:|": [node("table", node("thead", row))],
        "3. *a*\n   b": [node("ol", node("li", node("em", "a"), "\n", "b"), start=3)],
        "<b onclick=x>&lt;</b>": [node("p", "<b onclick=x><</b>")],
        "[a](javascript:b)": [node("p", "[a](javascript:b)")],
        '[a](b "c")![`d`](e)': [
            node("p", node("a", "a", href="b", title="c"), node("img", node("code", "d"), href="e"))
        ],
        "": [],
    }
    assert rendered(client, *cases) == list(cases.values())
    assert rendered(client, {"text": "x = 1", "filename": "src/a.py"}) == [["x = ", one]]
    awkward = "\ufeff\n\n\t$ a\r\nb\r'\u202e\0\n\n"
    names = ["a.py", "a.sh-session", "Makefile", "a.robot", "a.md", "a.unknown", ""]
    for nodes in rendered(client, *({"text": awkward, "filename": name} for name in names)):
        assert words(nodes) == awkward


def test_a_text_that_would_lose_words_or_swell_has_no_tree_and_spoils_no_other(client):
    deep = "> " * 100 + "hidden"
    swelling = f"[a]: https://example.com/{'a' * 20_000}\n\n" + "[a] " * 2000
    assert rendered(client, deep, swelling, "fine") == [None, None, [node("p", "fine")]]
    large = client.post("/v1/render", json={"texts": [{"text": "a" * 600_000}]})
    assert "limits.render_bytes" in refusal(large, 413, "file_too_large")["message"]
    for body in ({"texts": [{"text": "a"}] * 201}, {"texts": [{"text": 1}]}, {"texts": [{"text": "a", "as": "b"}]}):
        assert client.post("/v1/render", json=body).status_code == 400


def test_changes_are_listed_by_file_and_a_link_may_render(client, tmp_path):
    numbers = "".join(f"{number}\n" for number in range(100))
    files = {"edit": numbers, "gone": "a\n", "from": "moved\n", "tool": "b\n", "image": b"\0a", "swap": "c\n"}
    git(checkout(tmp_path / "app", files), "bundle", "create", bundle := tmp_path / "bundle", "--all")
    upload = attachment(client, "bundle", bundle.read_bytes())["file_id"]
    script = "sed -i s/^50$/+x/ edit; rm gone; mv from to; chmod +x tool; echo >> image; ln -sf to swap"
    first = client.run(
        f"run {script}", harness=client.ready_made("claude-code"), fumehood_repository={"file_id": upload}
    )
    second = client.run("run seq 100000 > long; printf '\\377' > odd", after=first)
    session = f"/v1/sessions/{session_of(first)}"

    def changes(**query):
        return ok(client.get(f"{session}/changes", params=query))

    def summary(file):
        sides = (side and f"{side['path']} {side['mode']}" for side in (file["old"], file["new"]))
        return (*sides, file["added"], file["removed"], file.get("left_out"))

    assert list(map(summary, changes(turn=first["id"])["files"])) == [
        ("edit 100644", "edit 100644", 1, 1, None),
        ("gone 100644", None, 0, 1, None),
        ("image 100644", "image 100644", 0, 0, "binary"),
        ("swap 100644", None, 0, 1, None),
        (None, "swap 120000", 1, 0, None),
        ("from 100644", "to 100644", 0, 0, None),
        ("tool 100644", "tool 100755", 0, 0, None),
    ]
    long, odd = changes(turn=second["id"])["files"]
    assert (long["added"], long["left_out"], long["hunks"]) == (100_000, "long", "")
    assert odd["hunks"] == "@@ -0,0 +1 @@\n+\ufffd\n\\ No newline at end of file\n"
    assert changes(path="long")["files"][0]["hunks"].endswith("\n+100000\n")
    assert changes(path="edit", context=0)["files"][0]["hunks"] == "@@ -51 +51 @@\n-50\n++x\n"
    assert changes(offset=7, limit=1) == {"total": 9, "files": changes()["files"][7:8]}
    assert changes(path="none") == {"total": 0, "files": []}
    refusal(client.get(f"{session}/changes", params={"turn": "resp_none"}), 404, "response_not_found")

    link = f"/v1/shares/{ok(client.post(f'{session}/share'))['id']}/render"
    with Client(client.base_url) as guest:
        assert rendered(guest, "a", path=link) == [[node("p", "a")]]
        ok(client.delete(session))
        refusal(guest.post(link, json={"texts": []}), 404, "fumehood_not_found")
    refusal(client.get(f"/v1/files/{upload}"), 404, "file_not_found")


def test_an_attachment_goes_with_its_session_and_another_upload_stays(server, client):
    mark = nonce().encode()
    parts = [attachment(client, "a.txt", mark), attachment(client, "a.txt", b"kept", "user_data")]
    own, kept = (f"/v1/files/{part['file_id']}" for part in parts)
    task = {"input": message("run cat a*", *parts, parts[0]), "harness": client.ready_made("claude-code")}

    def is_stored():
        return not subprocess.run(["grep", "-rqs", mark, server.data / "blobs"]).returncode

    assert client.post_task(**task, model="no-such-model").status_code == 422
    assert "container_id" not in ok(client.get(own))
    response = client.run(**task, headers=(once := {"idempotency-key": nonce()}))
    assert client.run(**task, headers=once)["id"] == response["id"]
    assert tool_output(response).count(mark.decode()) == 2
    assert response["metadata"]["fumehood_renamed_files"] == [
        {"filename": "a.txt", "path": "a-2.txt"},
        {"filename": "a.txt", "path": "a-3.txt"},
    ]
    assert client.get(f"{own}/content").content == mark and is_stored()
    assert parts[0]["file_id"] not in client.get("/v1/files").text
    ok(client.delete(f"/v1/sessions/{session_of(response)}"))
    refusal(client.get(own), 404, "file_not_found")
    eventually(lambda: not is_stored())
    assert client.get(f"{kept}/content").content == b"kept"


@pytest.mark.slow
def test_rendering_has_a_budget_of_its_own_and_is_not_logged(start_server):
    toml = "[tenants.default]\nrequests_per_minute = 4"
    server = start_server(toml, limits__keyless_requests_per_minute=2, limits__renders_per_minute=5)
    with server.client() as client, Client(client.base_url) as guest:
        first = client.run("say a")
        link = f"/v1/shares/{ok(client.post(f'/v1/sessions/{session_of(first)}/share'))['id']}"
        for reader, path in ((client, "/v1/render"), (guest, f"{link}/render")):
            replies = [reader.post(path, json={"texts": []}) for _ in range(10)]
            assert [reply.status_code for reply in replies[:5]] == [200] * 5
            refused = next(reply for reply in replies if reply.status_code != 200)
            assert refusal(refused, 429, "rate_limited")["detail"] == {"limit": "limits.renders_per_minute"}
        ok(guest.get(link))
        client.run("say b", after=first)
    assert not [line for line in server.log.splitlines() if '"render_' in line and "rate_limited" not in line]


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), limits__render_seconds=1, reconcile_seconds=1) as server:
        yield server


def test_costly_text_is_given_up_and_a_lost_worker_is_replaced(strict):
    with strict.client() as client:
        assert rendered(client, "![" * 250_000, "fine") == [None, [node("p", "fine")]]
        threads = Path(f"/proc/{strict.process.pid}/task").glob("*/children")
        [worker] = " ".join(thread.read_text() for thread in threads).split()
        os.kill(int(worker), signal.SIGKILL)
        eventually(lambda: rendered(client, "*a*") == [[node("p", node("em", "a"))]])
    assert not strict.query("SELECT 1 FROM audit WHERE entry LIKE '%render_texts%'")


def test_an_attachment_that_no_task_takes_is_deleted_after_a_day(strict):
    with strict.client() as client:
        old, other = (attachment(client, "a", b"a", purpose) for purpose in ("fumehood_attachment", "user_data"))
        strict.execute("UPDATE files SET created_at = created_at - 86500")
        new = attachment(client, "a", b"a")
        eventually(lambda: not (strict.data / "blobs" / old["file_id"]).exists())
        assert {file["id"] for file in ok(client.get("/v1/files"))["data"]} == {other["file_id"], new["file_id"]}


def test_an_upload_keeps_the_type_that_it_declares(strict):
    with strict.client() as client:
        for declared, kept in (("Text/CSV; charset=x", "text/csv"), ("application/octet-stream", None), ("a b", None)):
            file = ok(client.post("/v1/files", files={"file": ("a", b"a", declared)}))
            assert strict.query("SELECT media_type FROM files WHERE id = ?", file["id"]) == [(kept,)]
            ok(client.delete(f"/v1/files/{file['id']}"))
