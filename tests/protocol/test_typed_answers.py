"""`text.format`, on real CLIs."""

import json

import openai
import pydantic
import pytest

from tests.support.client import items_of, ok, refusal, text_of, tool_output


class Result(pydantic.BaseModel):
    failed: int


TYPED = {"format": {"type": "json_schema", "name": "result", "schema": Result.model_json_schema()}}
GOOD = '{"failed": 2}'


def drafts(response):
    return [item["summary"][0]["text"] for item in response["output"] if item.get("fumehood_draft")]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_the_sdk_reads_only_the_valid_json(client, harness):
    sdk = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=client.headers["authorization"].split()[1])
    task = {"model": "default", "text_format": Result, "metadata": {"harness_id": harness}}
    script = f'say Looking.\nrun echo once >> log\nsay {{"failed": "two"}}\ncorrected say ```json {GOOD}```'
    with sdk.responses.stream(input=script, extra_body={"fumehood_check": "cat log"}, **task) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        first = stream.get_final_response()
    assert (deltas, first.output_text, first.output_parsed) == ([GOOD], GOOD, Result(failed=2))
    stored = ok(client.get(f"/v1/responses/{first.id}"))
    assert [item["id"] for item in stored["output"]] == [item.id for item in first.output]
    [message], [correction] = items_of(stored, "message"), items_of(stored, "fumehood_correction")
    assert [each["filename"] for each in message["content"][0]["annotations"]] == ["log"]
    assert [each["path"] for each in correction["violations"]] == ["/failed"]
    assert [text.strip() for text in drafts(stored)] == ["Looking.", '{"failed": "two"}', f"```json {GOOD}```"]
    assert stored["metadata"]["fumehood_check"]["output"] == "once\n"

    second = sdk.responses.parse(input='say {"failed": 0}', previous_response_id=first.id, **task)
    assert second.output_parsed == Result(failed=0)
    told = text_of(client.run("recall", after={"id": second.id}))
    assert '"required": ["failed"]' in told and "is not of type" in told


def test_prose_never_completes_and_the_session_goes_on(client):
    check = {"fumehood_check": "true"}
    failed = client.run("write a.txt hi\nsay Two failed.", status="failed", text=TYPED, **check)
    assert failed["error"]["code"] == "fumehood_invalid_answer"
    assert "is not JSON" in failed["error"]["detail"]["violations"][0]["message"]
    assert (len(drafts(failed)), len(items_of(failed, "fumehood_correction"))) == (3, 2)
    assert not items_of(failed, "message") and "a.txt" in client.files(failed)
    assert failed["metadata"]["fumehood_check"]["status"] == "not_run"

    any_object = {"format": {"type": "json_object"}, "verbosity": "low"}
    mended = client.run("say [1]\ncorrected say {}", after=failed, text=any_object)
    assert (text_of(mended), mended["metadata"]["ignored_fields"]) == ("{}", ["text.verbosity"])

    spent = client.run("say no\ncorrected run true", after=mended, status="incomplete", text=TYPED, max_step=1)
    assert spent["incomplete_details"] == {"reason": "max_steps"} and not items_of(spent, "message")
    cut = client.run(f"say {GOOD}\nstop filter", after=spent, status="incomplete", text=TYPED)
    assert not items_of(cut, "message")


def test_a_question_is_not_validated_and_a_secret_stays_masked(client):
    asked = client.run('call ask_user {"kind": "secret", "prompt": "Token?"}', status="incomplete", text=TYPED)
    assert not items_of(asked, "message") and not items_of(asked, "fumehood_correction")
    answer = {"type": "input_response", "input_request_id": asked["output"][-1]["id"], "answer": "hunter-22"}
    script = 'say {"failed": "\\u0068unter-22"}\ncorrected say {"failed": 1, "note": "hunter-22"}'
    done = client.run(script, after=client.run([answer], after=asked), text=TYPED)
    assert json.loads(text_of(done)) == {"failed": 1, "note": "[redacted]"}
    assert items_of(done, "fumehood_correction") and "hunter-22" not in json.dumps(done)


def test_a_bad_format_is_refused(client):
    for given, param in [
        ({"type": "json_schema", "schema": {"type": "text"}}, "text.format.schema"),
        ({"type": "json_schema", "json_schema": {"schema": {}}}, "text.format.json_schema"),
        ({"type": "json_schema"}, "text.format"),
        ({"type": "json_object", "schema": {}}, "text.format"),
        ({"type": "yaml"}, "text.format.type"),
    ]:
        assert refusal(client.post_task("say hi", text={"format": given}), 400, "invalid_input")["param"] == param


@pytest.mark.slow
def test_a_correction_is_sent_once_through_a_kill(start_server):
    server = start_server()
    script = f"say no\ncorrected run echo once >> log; sleep 1\ncorrected run cat log\ncorrected say {GOOD}"
    with server.client() as client:
        started = client.start(script, text=TYPED)
        client.wait_for(started, "response.function_call_arguments.done")
    server.kill()
    with server.start().client() as client:
        done = client.finished(started)
        assert (done["status"], text_of(done), tool_output(done).count("once")) == ("completed", GOOD, 1)
        assert len(items_of(done, "fumehood_correction")) == 1
        assert text_of(client.run("recall", after=done)).count("Your answer was refused") == 1


@pytest.mark.slow
def test_run_prints_only_the_json(server, tmp_path):
    (file := tmp_path / "result.json").write_text(
        json.dumps(Result.model_json_schema(), indent=1), "utf-8-sig", None, "\r\n"
    )
    answer = '{"failed": 2, "note": "é\x9b\u202e"}'
    done = server.command("run", "--schema", file, f"say Looking.\nrun ls\nsay no\ncorrected say {answer}")
    assert (done.returncode, json.loads(done.stdout)) == (0, json.loads(answer)), done.stderr
    assert "\x9b" not in done.stdout and "The answer was refused" in done.stderr

    failed = server.command("run", "--schema", file, "say {}")
    assert (failed.returncode, failed.stdout) == (1, "") and '"failed" is a required property' in failed.stderr
    asked = server.command("run", "--schema", file, 'call ask_user {"kind": "confirm", "prompt": "Go?"}', input="")
    assert (asked.returncode, asked.stdout) == (3, "") and "Go?\n- yes" in asked.stderr
    for text, problem in [("{'a': 1}", "is not JSON"), (json.dumps(TYPED["format"]), "only the schema")]:
        file.write_text(text)
        assert problem in server.command("run", "--schema", file, "say {}").stderr


def test_an_answer_that_cannot_be_checked_is_corrected(client):
    script = f'say {{"failed": 1e-9999999999999999999999}}\ncorrected say {GOOD}'
    response = client.run(script, text=TYPED)
    [correction] = items_of(response, "fumehood_correction")
    assert text_of(response) == GOOD and "cannot be checked" in correction["violations"][0]["message"]
