"""Chat Completions from outside: what an answer holds, and how a chat finds its session."""

import base64
import subprocess

import pytest
from openai.types.chat import ChatCompletionChunk
from pydantic import TypeAdapter

from orchestrator.protocol.answers.chat import ChatChunk
from tests.chat.talk import PATH, Talk, response_id, text_in, unique, user
from tests.support.client import eventually, ok, refusal

SIDE = "### Task:\nGenerate a title.\n<chat_history>\nshow tools\n</chat_history>"


def status(client, chunk):
    return ok(client.get(f"/v1/responses/{response_id(chunk)}"))["status"]


def test_a_chat_keeps_its_workspace_and_an_edit_branches(client, harness):
    talk = Talk(client, harness, tools=[{"type": "function"}], temperature=0.2, background=True, seed=None)
    chunks = talk.stream(unique() + "think hm\nsay Writing.\nwrite 'a`![x](y).txt' one\nwrite b one\nsay Done.")
    first, session = talk.response, talk.session
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant" and chunks[-1] == {"done": True}
    assert [each["choices"][0]["finish_reason"] for each in chunks[:-1]] == [None] * (len(chunks) - 2) + ["stop"]
    for chunk in chunks[:-1]:
        assert ChatCompletionChunk.model_validate(chunk) and TypeAdapter(ChatChunk).validate_python(chunk) == chunk
    assert {response_id(each) for each in chunks[:-1]} == {first["id"]}
    assert text_in(chunks).startswith(
        f"Writing.\n\nDone.\n\nFiles in the session `{session}`:\n- `` 'a`![x](y).txt' ``"
    )
    assert "hm" in text_in(chunks, "reasoning_content") and "tool_calls" not in str(chunks)
    assert set(first["metadata"]["ignored_fields"]) == {"tools", "temperature", "background"}

    talk.messages[-1]["content"] = [{"type": "text", "text": talk.messages[-1]["content"].replace("\n", "\r\n") + " "}]
    talk.messages.insert(0, {"role": "system", "content": "It is now MARK-noon."})
    assert talk.say("run cat b; echo two > b\nfind MARK-").startswith("MARK-noon") and talk.session == session
    assert talk.last["usage"]["total_tokens"] > talk.last["usage"]["prompt_tokens"] > 0

    edited = talk.fork(keep=3)
    assert edited.say("read b").strip() == "one" and edited.response["metadata"]["branched_from"] == first["id"]
    assert talk.say("read b").strip() == "two" and talk.session == session
    branch = edited.session
    assert "Writing." in edited.say("recall") and edited.session == branch != session


@pytest.mark.slow
def test_chats_that_look_alike_never_meet_and_deleting_forgets(client, server):
    opening = unique() + "run echo $RANDOM$RANDOM > ~/own\nsay Hello."
    owner = Talk(client, user="dev-1")
    owner.say(opening)
    strangers = [
        owner.fork(user="dev-2"),
        owner.fork(headers={"x-openwebui-user-id": "dev-2"}),
    ]
    member = server.client(server.new_key("default", "--user", "dev-1"))
    for stranger in (*strangers, Talk(member, messages=owner.messages, user="dev-1")):
        assert "Hello." in stranger.say("recall") and stranger.response["previous_response_id"] is None

    def known():
        return {id for (id,) in server.query("SELECT response_id FROM chats WHERE session_id = ?", owner.session)}

    first = owner.response["id"]
    assert owner.say("run cat ~/own").strip().isdigit() and known() == {first, owner.response["id"]}
    ok(client.delete(f"/v1/responses/{owner.response['id']}"))
    assert known() == {first}
    ok(client.delete(f"/v1/sessions/{owner.session}"))
    assert not known()


@pytest.mark.slow
def test_chats_with_no_id_that_look_alike_are_continued_only_if_one_fits_best(client):
    opening = unique() + "say Hello."
    talks = [Talk(client, user="ci", messages=[{"role": "system", "content": name}]) for name in ("a", "b", "b")]
    for talk in talks:
        talk.say(opening)
    own, twin, _ = talks
    session, unknown = own.session, own.fork()
    unknown.messages[0] = {"role": "system", "content": "c"}
    for talk in (unknown, twin):
        talk.say("say another")
        assert talk.response["previous_response_id"] is None
    own.say("say a")
    assert own.session == session
    regenerated = own.fork(keep=-2)
    regenerated.say("say a")
    branch = regenerated.session
    assert regenerated.say("say b") and regenerated.session == branch != session


@pytest.mark.slow
def test_a_named_chat_survives_rewriting_a_stop_a_question_and_a_failure(client):
    talk = Talk(client, headers={"x-openwebui-chat-id": unique().strip()})
    file = {"filename": "in.txt", "file_data": "data:text/plain;base64," + base64.b64encode(b"kept").decode()}
    assert talk.say([{"type": "text", "text": "read in.txt"}, {"type": "file", "file": file}]) == "kept"
    talk.messages[0], session = user("Retrieved text, and then the message."), talk.session

    with talk.streaming("count 2000 slowly") as chunks:
        chunk = next(each for each in chunks if text_in([each]))
    talk.heard("count 2000 slowly", text_in([chunk]))
    assert talk.say('call ask_user {"kind": "confirm", "prompt": "Go?"}').startswith("Go?\n- yes")
    assert status(client, chunk) == "cancelled" and talk.last["choices"][0]["finish_reason"] == "stop"
    assert talk.say(" Yes ") == "ANSWERED yes"
    talk.say('call ask_user {"kind": "confirm", "prompt": "Again?"}')
    assert talk.say("say Neither.") == "Neither." and talk.response["metadata"]["voided_input_requests"]

    # Without the pause, the CLI may hear of the cut before it has printed a word.
    chunks = talk.stream("say one\nstall 1\nsay two three four\ncut", stream_options={"include_usage": True})
    assert text_in(chunks).endswith("back to the last break.]\n\none\ntwo three four")
    assert chunks[-2]["choices"] == [] and chunks[-2]["usage"]["completion_tokens"]
    assert "stopped early: max_steps" in talk.say("run true\nrun true", max_step=1)
    assert talk.last["choices"][0]["finish_reason"] == "length" and talk.session == session
    *chunks, last = talk.stream("fail 400")
    assert last["error"]["code"] == "provider_error" and not chunks[-1]["choices"][0]["finish_reason"]
    failed = talk.post("fail 400")
    error = refusal(failed, 424, "provider_error")
    assert failed.headers["x-should-retry"] == "false"
    assert ok(client.get(f"/v1/responses/{error['detail']['response_id']}"))["metadata"]["session_id"] == session


def test_a_secret_never_reaches_the_model_as_words_and_blocks_no_chat(client, provider):
    secret, ask = "hunter-" + unique().split()[-1], unique() + 'call ask_user {"kind": "secret", "prompt": "Token?"}'
    (talk := Talk(client)).say(ask)
    stopped, session = talk.fork(), talk.session
    assert talk.say(secret) == "RECEIVED"
    stopped.messages.append(user(secret))  # Its application has kept nothing of that turn.
    assert "kept from the agent" in stopped.say("Are you there?") and stopped.session == session
    assert stopped.say("say Yes.") == "Yes." and stopped.session == session
    twins = Talk(client), Talk(client)
    for twin in twins:
        twin.say(ask)
    assert "kept from the agent" in twins[0].say(secret) and not twins[0].response["previous_response_id"]
    talk.messages[-1]["content"] = "An edited answer."
    assert talk.say("say Imported.") == "Imported." and talk.session != session
    Talk(client, "side:claude-code").say("say A title.\n" + "\n".join(each["content"] for each in talk.messages[1:]))
    assert secret not in client.get(f"/v1/sessions/{session}/turns").text + str(list(provider.requests)[-16:])


@pytest.mark.slow
def test_chats_on_other_repositories_never_meet(client, tmp_path):
    def repository(name):
        (folder := tmp_path / name).mkdir()
        (folder / name).touch()
        git = ["git", "-C", folder, "-c", "user.name=ci", "-c", "user.email=ci@example.com"]
        for command in ("init -q", "add .", "commit -qm first", "bundle create -q bundle --all"):
            subprocess.run([*git, *command.split()], check=True)
        return {"file_id": ok(client.post("/v1/files", files={"file": (folder / "bundle").read_bytes()}))["id"]}

    opening = unique() + "say Hello."
    first, second = (Talk(client, user="ci", fumehood_repository=repository(name)) for name in ("one", "two"))
    first.say(opening)
    assert first.fork(fumehood_repository=None).say("run ls").strip() == "one"
    second.say(opening)
    assert (unclear := first.fork(fumehood_repository=None)).say("say a") and not unclear.response[
        "previous_response_id"
    ]
    assert [talk.say("run ls").strip() for talk in (first, second)] == ["one", "two"]


def test_a_stream_tells_of_an_approval(client):
    with Talk(client, fumehood_approvals=[{"commands": ["echo"]}]).streaming("run echo held") as chunks:
        notice = next(text for each in chunks if (text := text_in([each])))
        approval = ok(client.get("/v1/approvals/" + notice.split()[-1].strip("`.]")))
        decision = {"decision": "approve", "request_hash": approval["request_hash"]}
        ok(client.post(f"/v1/approvals/{approval['id']}/decision", json=decision))
        assert text_in(chunks).strip() == "held"


def test_a_side_request_has_no_tools_and_leaves_no_session(client, harness):
    for talk, text in ((Talk(client, harness), SIDE), (Talk(client, f"side:{harness}"), "run echo ran-$((1+1))")):
        answer = talk.say(text)
        assert not any(word in answer for word in ("Bash", "exec", "ask_user", "ran-2")), answer
        eventually(lambda: client.get(f"/v1/sessions/{talk.session}").status_code == 404)  # noqa: B023


def test_the_same_names_work_on_both_routes_and_are_listed(client):
    listed = ok(client.get("/v1/models"))
    codex, other = client.ready_made("codex"), client.ready_made("claude-code")
    assert {each["id"]: each.get("name") for each in listed["data"]}[codex] == "Codex"
    model = listed["backends"]["codex"]["models"][-1]["id"]
    for name in (codex, f"{codex}:{model}", f"codex:{model}", "side:default"):
        assert ok(client.get(f"/v1/models/{name}"))["id"] == name
    refusal(client.get("/v1/models/codex:none"), 404, "fumehood_not_found")
    response = client.run("say a", model=f" Codex : {model}")
    assert (response["model"], response["metadata"]["harness_id"]) == (model, codex)
    for post in (
        lambda **fields: client.post_task("say a", **fields),
        lambda **fields: Talk(client).post("a", **fields),
    ):
        refusal(post(model="chrn_none"), 404, "harness_not_found")
        refusal(post(model=f"{codex}:none"), 422, "model_unavailable")
        refusal(post(model="none:none"), 422, "model_unavailable")
        assert refusal(post(model=codex, metadata={"harness_id": other}), 400, "invalid_input")["param"] == "model"


IMAGE = {"type": "image_url", "image_url": {"url": "https://images.invalid/a.png"}}
ANSWER = {"role": "assistant", "content": "a"}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice"),
        ({"messages": []}, "messages"),
        ({"messages": [user(" ")]}, "messages"),
        ({"messages": [user("a"), ANSWER, {"role": "tool", "content": "b"}]}, "messages"),
        ({"messages": [user([{"type": "input_audio"}])]}, "messages.0.content.0.type"),
        ({"messages": [user([{"type": "file"}])]}, "messages.0.content.0.file"),
        ({"messages": [user([IMAGE]), {"role": "system", "content": "a"}]}, "messages.0.content.0.image_url"),
        ({"reasoning_effort": "a lot"}, "reasoning_effort"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"max_step": 0}, "max_step"),
    ],
)
def test_a_bad_request_names_its_own_field(client, fields, param):
    error = refusal(client.post(PATH, json={"messages": [user("a")]} | fields), 400, "invalid_input")
    assert error["param"] == param and param in error["message"]


def test_a_history_too_long_to_import_is_refused(client):
    talk = Talk(client, messages=[user("x" * 600_000), ANSWER])
    assert "limits.history_bytes" in refusal(talk.post("recall"), 413, "file_too_large")["message"]
