"""Environments, as the suite's EN checks and the chapter require."""

import io
import stat
import tarfile
import zipfile

import pytest

from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.environments import Environment

HELLO = "hello from the environment"


def zip_of(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_new_environment_is_empty_and_keeps_its_slug(client):
    environment = Environment(client, description="About", entry="python3 run.py", packages={"pip": ["six==1.16.0"]})
    created = environment.created
    assert (created["id"][:5], created["status"], created["version"]) == ("henv_", "empty", None)
    assert created["mount"] == f"/env/{created['name'].lower().replace(' ', '-')}"
    assert created["declared"]["pip"] == [{"spec": "six==1.16.0", "name": "six", "version": "1.16.0"}]
    refusal(client.post("/v1/environments", json={"name": created["name"].upper()}), 409, "environment_exists")

    renamed = ok(client.put(environment.url, json=environment.read() | {"name": "Renamed"}))
    assert renamed == created | {"name": "Renamed", "updatedAt": renamed["updatedAt"]}
    assert renamed in ok(client.get("/v1/environments"))["environments"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"name": "-"}, "name"),
        ({"name": "报告"}, "name"),
        ({"name": 7}, "name"),
        ({"packages": {"pip": ["--index-url=x"]}}, "packages.pip.0"),
        ({"packages": {"npm": ["left-pad", "../x"]}}, "packages.npm.1"),
        ({"packages": {"apt": ["ffmpeg"]}}, "packages.apt"),
        ({"packages": {"cargo": ["serde"]}}, "packages.cargo"),
        ({"runtime": {"python": "2.7"}}, "runtime.python"),
        ({"fumehood_egress": "nowhere"}, "fumehood_egress"),
    ],
)
def test_a_bad_environment_is_refused_with_its_field(client, fields, param):
    reply = client.post("/v1/environments", json={"name": "Refused"} | fields)
    assert refusal(reply, 422, "environment_invalid")["param"] == param


def test_runtimes_are_those_of_the_image(client):
    runtimes = ok(client.get("/v1/environments/runtimes"))
    assert (runtimes["node"], runtimes["os"]["name"], runtimes["apt"]) == (["24"], "debian", False)
    assert Environment(client, runtime={"python": runtimes["python"][0]}).created["runtime"]["python"].startswith("3.")


def test_source_files_keep_their_bytes_and_stay_inside(client):
    environment = Environment(client, {"probe/nested/blob.bin": b"\0\xff\r\n", "empty": b""})
    assert client.get(f"{environment.url}/files/probe/nested/blob.bin").content == b"\0\xff\r\n"
    assert client.get(f"{environment.url}/files/empty").content == b""
    ok(client.post(f"{environment.url}/directories", json={"path": "made/here/"}))
    assert environment.paths() == {"probe", "probe/nested", "probe/nested/blob.bin", "empty", "made", "made/here"}
    assert environment.read()["files"] == {"count": 2, "bytes": 4}

    for path in ("..%2Fescape.txt", "%2Fabsolute", "a%2F%2Fb", "a%00b", "probe", "empty/below"):
        refusal(client.put(f"{environment.url}/files/{path}", content=b"x"), 422, "environment_invalid")
    assert ok(client.delete(f"{environment.url}/files/probe")) == {"path": "probe", "deleted": True}
    assert environment.paths() == {"empty", "made", "made/here"}
    refusal(client.get(f"{environment.url}/files/probe/nested/blob.bin"), 404, "file_not_found")


def test_an_import_drops_links_and_escapes_and_strips_one_wrapper(client):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, kind in {
            "top/src/a.py": tarfile.REGTYPE,
            "top/link": tarfile.SYMTYPE,
            "top/pipe": tarfile.FIFOTYPE,
            "top/../../out": tarfile.REGTYPE,
            "/etc/absolute": tarfile.REGTYPE,
        }.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "/etc" if kind == tarfile.SYMTYPE else ""
            archive.addfile(member, io.BytesIO())
    environment = Environment(client, {"old.txt": b"old"})
    result = ok(client.post(f"{environment.url}/import", content=buffer.getvalue()))
    assert result == {"written": 1, "skipped": 4, "count": 2, "bytes": 3}
    assert environment.paths() == {"old.txt", "src", "src/a.py"}

    refusal(client.post(f"{environment.url}/import?replace=1", content=b"not an archive"), 422, "environment_invalid")
    assert "old.txt" in environment.paths()

    link = zipfile.ZipInfo("app/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    from_a_desktop = zip_of({"app\\docs\\报告.txt": "text", "__MACOSX/app/._x": "", link: "/etc"})
    assert ok(client.post(f"{environment.url}/import?replace=1", content=from_a_desktop))["skipped"] == 2
    assert environment.paths() == {"docs", "docs/报告.txt"}


def test_builds_are_numbered_and_can_be_rolled_back(client):
    environment = Environment(client, {"hello.txt": HELLO, "node_modules/stale/index.js": "x"})
    first = environment.build()
    assert (first["version"], first["id"], first["stage"], first["files"], first["packages"]) == (
        1,
        environment.id,
        "",
        1,
        [],
    )
    environment.put("hello.txt", "changed")
    assert environment.read()["version"] == 1
    assert environment.build()["version"] == environment.read()["version"] == 2

    environment.put("setup.sh", "echo about to fail\nfalse\necho not reached\n")
    failed = environment.build("failed")
    assert "setup.sh" in failed["error"]
    assert failed["log"].endswith("about to fail\n")
    read = environment.read()
    assert (read["status"], read["version"], read["latestVersion"]) == ("ready", 2, 3)

    assert ok(client.post(f"{environment.url}/versions/1/activate"))["version"] == 1
    for version in (3, 99):
        refusal(client.post(f"{environment.url}/versions/{version}/activate"), 409, "environment_not_ready")
    versions = ok(client.get(f"{environment.url}/versions"))
    assert (versions["active"], [each["status"] for each in versions["versions"]]) == (1, ["ready", "ready", "failed"])


def test_one_build_runs_at_a_time_on_a_snapshot(client):
    environment = Environment(client, {"setup.sh": "sleep 2; cat a.txt", "a.txt": "as it was"})
    version = environment.start_build()
    environment.put("a.txt", "edited meanwhile")
    refusal(client.post(f"{environment.url}/build"), 409, "environment_busy")
    refusal(client.delete(environment.url), 409, "environment_busy")
    eventually(lambda: environment.record(version)["stage"] == "setup.sh", 120)
    assert "as it was" in environment.wait_for(version)["log"]


def test_a_manifest_in_other_letter_case_is_not_passed_over(client):
    assert "name it requirements.txt" in Environment(client, {"Requirements.txt": "six"}).build("failed")["error"]


def test_a_task_needs_a_built_environment(client, base):
    unbuilt = Environment(client)
    refusal(client.post("/v1/harnesses", json={"base": base, "environment": "henv_none"}), 404, "environment_not_found")
    harness = client.new_harness(base, environment=unbuilt.id)
    assert ok(client.get(f"/v1/harnesses/{harness}"))["environment"] == unbuilt.id
    assert [each["id"] for each in ok(client.get(f"{unbuilt.url}/harnesses"))["harnesses"]] == [harness]
    refusal(client.post_task("say hi", harness=harness), 409, "environment_not_ready")
    refusal(
        client.post_task("say hi", harness=harness, metadata={"environment": "henv_none"}), 404, "environment_not_found"
    )

    ok(client.delete(unbuilt.url))
    refusal(client.get(unbuilt.url), 404, "environment_not_found")
    refusal(client.post_task("say hi", harness=harness), 404, "environment_not_found")


def test_a_session_reads_its_version_and_cannot_write_it(client, base):
    saved_on_windows = (
        "\ufeffln -s data/hello.txt link\r\nmkdir -p .venv/bin\r\ncp tool .venv/bin/tool\r\nchmod +x .venv/bin/tool\r\n"
    )
    files = {"data/hello.txt": HELLO, "tool": "#!/bin/sh\necho the tool ran", "setup.sh": saved_on_windows}
    environment = Environment(client, files | {"mine.py": "print('imported')"}, entry="python3 run.py")
    environment.build()
    harness, mount = client.new_harness(base, environment=environment.id), environment.mount

    first = client.run(
        f"write own.txt mine\nrun cat $PROJECT_ROOT/link; tool; python3 -c 'import mine'; "
        f"touch {mount}/probe 2>&1; ls /env",
        harness=harness,
    )
    for expected in (HELLO, "the tool ran", "imported", "Read-only file system"):
        assert expected in text_of(first)
    assert text_of(first).split()[-1] == environment.created["slug"]
    assert (first["metadata"]["environment"], first["metadata"]["environment_version"]) == (environment.id, 1)
    assert ok(client.get(f"/v1/sessions/{session_of(first)}"))["environment"] == environment.id
    assert set(client.files(first)) == {"own.txt"}

    environment.put("data/hello.txt", "changed")
    environment.build()
    kept = client.run(f"run cat {mount}/link\nrecall", after=first)
    assert tool_output(kept).strip() == HELLO
    assert all(part in text_of(kept) for part in (mount, "read-only", "python3 run.py", "/workspace"))
    assert text_of(client.run(f"read {mount}/link", harness=harness)).strip() == "changed"

    ok(client.delete(environment.url))
    without = client.run("run cat own.txt; ls /env 2>&1; true", after=kept, metadata={"environment": ""})
    assert text_of(without).startswith("mine")
    assert "No such file" in text_of(without)
    assert "environment" not in without["metadata"]
