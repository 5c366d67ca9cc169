"""A new session from the end of an earlier response."""

from io import BytesIO
from zipfile import ZipFile

from tests.protocol.checks import citations
from tests.support.client import ok, refusal, session_of, text_of, tool_output


def archive(client, response):
    reply = client.get(f"/v1/sessions/{session_of(response)}/files/archive")
    assert reply.status_code == 200, reply.text
    with ZipFile(BytesIO(reply.content)) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def turns(client, response):
    return ok(client.get(f"/v1/sessions/{session_of(response)}/turns"))["turns"]


def test_a_branch_holds_its_point_and_leaves_its_source_alone(client, harness):
    first = client.run("write a.txt one\nsay walrus", harness=harness)
    second = client.run("write a.txt two\nsay penguin", after=first)
    third = client.run("write b.txt later", after=second)
    before = archive(client, third), turns(client, third)
    assert before[0] == {"a.txt": b"two", "b.txt": b"later"}

    branch = client.run("recall", after=first, branch=True)
    assert session_of(branch) != session_of(first)
    assert branch["metadata"]["branched_from"] == first["id"]
    assert ok(client.get(f"/v1/responses/{branch['id']}")) == branch
    assert "walrus" in text_of(branch)
    assert "penguin" not in text_of(branch)
    assert archive(client, branch) == {"a.txt": b"one"}
    origin = ok(client.get(f"/v1/sessions/{session_of(branch)}"))["branched_from"]
    assert origin == {"response_id": first["id"], "session_id": session_of(first), "turn": 1}
    copied, own = turns(client, branch)
    assert (copied["imported"], own["imported"]) == (True, False)
    assert copied["id"] != first["id"]
    assert all(copied[key] == before[1][0][key] for key in ("user", "assistant", "tools", "status"))

    continued = client.run("run cat a.txt; echo changed > a.txt", after=branch)
    assert (session_of(continued), tool_output(continued).strip()) == (session_of(branch), "one")
    assert "branched_from" not in continued["metadata"]
    assert (archive(client, third), turns(client, third)) == before


def test_a_branch_outlives_its_source(client, harness):
    first = client.run("write a.txt one\nsay walrus", harness=harness)
    second = client.run("run echo two > a.txt; printf 'echo ran' > tool; chmod +x tool; ln -s a.txt link", after=first)
    branch = client.run("say branched", after=second, branch=True)
    ok(client.delete(f"/v1/sessions/{session_of(first)}"))
    refusal(client.post_task("say late", after=second, branch=True), 404, "response_not_found")
    copied = ok(client.get(f"/v1/responses/{turns(client, branch)[0]['id']}"))
    assert client.download(citations(copied)["a.txt"]) == b"one"
    assert client.download(client.files(branch)["a.txt"]) == b"two\n"
    # A branch of the branch has a sandbox of its own, so all of this comes from the store.
    again = client.run("run ./tool; cat link\nrecall", after=branch, branch=True)
    assert tool_output(again).split() == ["ran", "two"]
    assert "walrus" in text_of(again)


def test_what_cannot_be_branched_from(client, harness):
    first = client.run("write a.txt one", harness=harness)
    running = client.start("write a.txt two\nsay waiting\nstall 120", after=first)
    client.wait_for(running, "response.output_text.delta")
    refusal(client.post_task("say no", after=running, branch=True), 409, "branch_unavailable")
    for fields in ({"branch": True, "metadata": {"session_id": session_of(first)}}, {"branch": "yes", "after": first}):
        assert refusal(client.post_task("say no", **fields), 400, "invalid_input")["param"] == "branch"
    beside = client.run("read a.txt", after=first, branch=True)
    assert tool_output(beside).strip() == "one"
    imported = {"id": turns(client, beside)[0]["id"]}
    refusal(client.post_task("say no", after=imported, branch=True), 409, "branch_unavailable")
    ok(client.post(f"/v1/sessions/{session_of(first)}/cancel"))
    assert client.finished(running)["status"] == "cancelled"
    assert [turn["branchable"] for turn in turns(client, first)] == [True, True]
