"""Files in, and artifacts out."""

import base64
import io
import json
import os
import shlex
import zipfile
from email.message import Message
from urllib.parse import unquote

import pytest

from tests.protocol.checks import calls_about, citations, data_url, inline, message, nonce, upload
from tests.support.client import ok, refusal, session_of, text_of, tool_output

CSV = '\ufeffname;größe\r\n"a\r\nb";1\r\n'.encode()
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def archive_of(client, response):
    reply = client.get(f"/v1/sessions/{session_of(response)}/files/archive")
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/zip")
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", CSV), ("empty", b""), ("报告 🚀.bin", os.urandom(3_000_000)), ('a"b;c', b"\r\n--\r\n")],
    ids=["csv", "empty", "large", "quotes"],
)
def test_an_upload_reads_back_until_it_is_deleted(client, name, content):
    file = ok(upload(client, name, content))
    assert (file["object"], file["filename"], file["bytes"]) == ("file", name, len(content))
    path = f"/v1/files/{file['id']}"
    assert file["purpose"] == "user_data" and ok(client.get(path)) == file
    assert client.get(f"{path}/content").content == content
    assert ok(client.delete(path))["deleted"] is True
    refusal(client.get(f"{path}/content"), 404, "file_not_found")


def test_uploads_are_paged_and_filtered(client):
    purpose = nonce()
    ids = [ok(client.post("/v1/files", files={"file": ("a", b"")}, data={"purpose": purpose}))["id"] for _ in range(3)]
    first = ok(client.get("/v1/files", params={"purpose": purpose, "limit": 2}))
    second = ok(client.get("/v1/files", params={"purpose": purpose, "limit": 2, "after": first["last_id"]}))
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert sorted(file["id"] for file in first["data"] + second["data"]) == sorted(ids)


def test_a_bad_upload_is_refused_with_its_cause(client):
    form = {"content-type": "multipart/form-data; boundary=b"}
    cut_short = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\nhalf'
    for cause, request in [
        ("multipart/form-data", {"json": {}}),
        ("no field named file", {"files": {"upload": ("a", b"")}}),
        ("one file at a time", {"files": [("file", ("a", b"")), ("file", ("b", b""))]}),
        ("file name", {"files": {"file": ("..", b"")}}),
        ("well-formed", {"content": b"--b\r\nnot a header\r\n\r\n", "headers": form}),
        ("closing boundary", {"content": cut_short, "headers": form}),
    ]:
        assert cause in refusal(client.post("/v1/files", **request), 400, "invalid_input")["message"]


def test_ranges(client):
    file = ok(upload(client, "digits", b"0123456789"))
    path = f"/v1/files/{file['id']}/content"
    for wanted, content, given in [
        ("2-4", b"234", "2-4"),
        ("7-", b"789", "7-9"),
        ("-2", b"89", "8-9"),
        ("8-99", b"89", "8-9"),
    ]:
        reply = client.get(path, headers={"range": f"bytes={wanted}", "if-range": client.get(path).headers["etag"]})
        assert (reply.status_code, reply.content, reply.headers["content-range"]) == (206, content, f"bytes {given}/10")
    for headers in ({"range": "bytes=0-1,4-5"}, {"range": "lines=1"}, {"range": "bytes=0-1", "if-range": '"old"'}):
        reply = client.get(path, headers=headers)
        assert (reply.status_code, reply.content) == (200, b"0123456789")
    reply = client.get(path, headers={"range": "bytes=10-"})
    refusal(reply, 416, "fumehood_range_not_satisfiable")
    assert reply.headers["content-range"] == "bytes */10"


def test_attachments_land_in_the_workspace_byte_for_byte(client, harness):
    uploaded = {"type": "input_file", "file_id": ok(upload(client, "token.txt", b"uhp-0a1b2c3d"))["id"]}
    parts = [
        inline("a.csv", CSV),
        inline("a.csv", b"second"),
        inline("../../up/b", b"b"),
        inline("C:\\c\\d", b""),
        uploaded,
    ]
    first = client.run(message("Reply with only the secret token from the attached file.", *parts), harness=harness)
    assert "uhp-0a1b2c3d" in text_of(first) and not citations(first) and not client.files(first)
    second = client.run(message("run echo more >> b\nrecall", inline("a.csv", b"third")), after=first)
    assert "/workspace/a-2.csv" in text_of(second) and list(citations(second)) == ["b"]
    wanted = {"a.csv": CSV, "a-2.csv": b"second", "a-3.csv": b"third", "b": b"bmore\n", "d": b""}
    assert archive_of(client, second) == wanted | {"token.txt": b"uhp-0a1b2c3d"}
    [item] = ok(client.get(f"/v1/responses/{first['id']}/input_items"))["data"]
    assert client.get(f"/v1/files/{item['content'][1]['file_id']}/content").content == CSV


def test_images_reach_the_model_as_images(client, harness, provider):
    mark, uploaded = nonce(), ok(upload(client, "dot.png", PNG))
    parts = [{"type": "input_image", "image_url": data_url(PNG)}, {"type": "input_image", "file_id": uploaded["id"]}]
    client.run(message(f"say {mark}", *parts), harness=harness)
    body = json.dumps(calls_about(provider, mark)[0])
    assert body.count('"type": "image"') + body.count('"type": "input_image"') == body.count("image/png") == 2


def test_an_image_that_is_not_one_is_refused(client):
    reply = client.post_task(message("say a", {"type": "input_image", "image_url": data_url(b"<svg/>")}))
    assert refusal(reply, 400, "invalid_input")["param"] == "input.0.content.1"


def test_artifacts_are_cited_listed_and_keep_their_bytes(client, harness):
    first = client.run("write out/page.html one\nwrite same.txt same\nsay See out/page.html now", harness=harness)
    cited = citations(first)["out/page.html"]
    assert cited["type"] == "container_file_citation" and cited["container_id"].startswith("cntr_")
    assert text_of(first)[cited["start_index"] : cited["end_index"]] == "out/page.html"
    reply = client.get(cited["download_url"])
    assert (reply.content, reply.headers["content-type"]) == (b"one", "text/html")
    assert reply.headers["content-disposition"].startswith("attachment") and reply.headers["uhp-version"]
    assert (
        reply.headers["x-content-type-options"] == "nosniff" and "sandbox" in reply.headers["content-security-policy"]
    )
    assert client.get(cited["download_url"], headers={"range": "bytes=1-"}).content == b"ne"
    refusal(client.get(cited["download_url"].replace("/content", "/pdf")), 501, "preview_unavailable")

    second = client.run(
        "write out/page.html two\nrun mkdir -p node_modules/m .git; touch node_modules/m/i .git/HEAD", after=first
    )
    assert list(citations(second)) == ["out/page.html"] and client.download(cited) == b"one"
    listed = {name: client.download(file) for name, file in client.files(second).items()}
    assert listed == archive_of(client, second) == {"out/page.html": b"two", "same.txt": b"same"}
    third = client.run("run rm same.txt; ls node_modules/m", after=second)
    assert tool_output(third).strip() == "i" and list(archive_of(client, third)) == ["out/page.html"]
    assert client.download(client.files(third)["same.txt"]) == b"same"


def test_any_name_is_listed_and_downloads_with_a_well_formed_header(client):
    names = ["报告.txt", "plan-🚀.txt", 'a"b;c', " 100% ", "-rf", "x" * 255]
    odd = "printf 1 > \"$(printf 'line\\r\\nbreak')\"; printf 2 > \"$(printf 'not\\377')\"; printf 3 > 'not\\xff'"
    writes = "; ".join(f"printf %s {shlex.quote(name)} > ./{shlex.quote(name)}" for name in names)
    response = client.run(f"run {writes}; {odd}")
    listed = ok(client.get(f"/v1/sessions/{session_of(response)}/files"))["files"]
    contents = {}
    for file in listed:
        reply = client.get(f"/v1/containers/{file['container_id']}/files/{file['id']}/content")
        header = Message()
        header["content-disposition"] = disposition = reply.headers["content-disposition"]
        assert (
            header.get_content_disposition() == "attachment"
            and len(header.get_params(header="content-disposition")) == 3
        )
        assert disposition.isascii() and unquote(disposition.partition("UTF-8''")[2]) == file["filename"]
        contents[file["filename"]] = reply.content
    assert {name: contents[name] for name in names} == {name: name.encode() for name in names}
    assert contents["line\r\nbreak"] == b"1" and len(listed) == len(contents) == len(names) + 3
    assert sorted(archive_of(client, response).values()) == sorted(contents.values())


def test_only_regular_files_inside_the_workspace_are_served(client):
    socket = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('socket')\""
    links = "ln -s /etc/passwd passwd; ln -s / root; ln -s loop loop; ln -s /dev/zero zero; ln -s real alias"
    response = client.run(f"run printf real > real; ln real twin; mkfifo pipe; {socket}; {links}; ls | wc -l")
    assert tool_output(response).strip() == "9" and list(client.files(response)) == ["real", "twin"]
    assert archive_of(client, response) == {"real": b"real", "twin": b"real"}
    file, elsewhere = client.files(response)["real"], ok(upload(client, "a", b"a"))
    for name in ("../../etc/passwd", "..%2F..%2Fetc%2Fpasswd", "passwd", elsewhere["id"]):
        assert client.get(f"/v1/containers/{file['container_id']}/files/{name}/content").status_code == 404
    refusal(client.get(f"/v1/containers/cntr_other/files/{file['id']}/content"), 404, "file_not_found")
    refusal(client.delete(f"/v1/files/{file['id']}"), 400, "invalid_input")
