"""Other people's clients, against a server under a base path."""

import httpx
import openai
import pytest
from harnessrouter import HarnessRouter
from openai.types.responses import Response

from tests.protocol.checks import citations
from tests.support.client import ok, refusal, session_of, text_of
from tests.support.server import Server


@pytest.fixture(scope="module")
def parking(tmp_path_factory, provider):
    settings = {"base_path": "/api/uhp", "sandbox__park_after_seconds": 1}
    with Server(tmp_path_factory.mktemp("server"), provider, **settings) as server:
        yield server


@pytest.fixture
def client(parking):
    with parking.client() as connected:
        yield connected


@pytest.fixture
def sdk(parking):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{parking.url}/v1", api_key=parking.key, max_retries=0, http_client=http) as connected:
        yield connected


def test_links_are_relative_to_the_base_url_and_nothing_is_served_outside_it(client, parking):
    assert parking.url.endswith("/api/uhp")
    refusal(client.get(parking.url.removesuffix("/api/uhp") + "/v1/uhp"), 404, "fumehood_not_found")
    response = client.run("write a.txt hi")
    assert client.get(parking.url + citations(response)["a.txt"]["download_url"]).content == b"hi"
    assert ok(client.get(parking.url + ok(client.post(f"/v1/sessions/{session_of(response)}/share"))["url"]))["turns"]


def test_links_are_absolute_with_a_public_url(start_server):
    with start_server(base_path="uhp/", public_url="https://agents.example/").client() as client:
        response = client.run("write a.txt hi")
        share = ok(client.post(f"/v1/sessions/{session_of(response)}/share"))
    for link in (share["url"], citations(response)["a.txt"]["download_url"]):
        assert link.startswith("https://agents.example/uhp/v1/")


def test_the_openai_sdk_runs_streams_and_continues(sdk, harness):
    first = sdk.responses.create(input="think hm\nrun echo hi\nsay first", metadata={"harness_id": harness})
    assert first.output_text.strip() == "first" and first.model in [model.id for model in sdk.models.list()]
    Response.model_validate(first.to_dict())
    with sdk.responses.stream(
        model="default", input="think hm\nwrite a b\nrecall", previous_response_id=first.id
    ) as stream:
        events = list(stream)
        second = stream.get_final_response()
    streamed = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert streamed == second.output_text and "say first" in streamed
    rest = sdk.responses.retrieve(second.id, stream=True, starting_after=3)
    assert [event.sequence_number for event in rest] == list(range(4, len(events)))
    assert [item.content[0].text for item in sdk.responses.input_items.list(second.id)] == [
        "think hm\nwrite a b\nrecall"
    ]
    running = sdk.responses.create(input="stall 60", previous_response_id=second.id, background=True)
    assert sdk.responses.cancel(running.id).id == running.id
    assert list(sdk.responses.retrieve(running.id, stream=True))[-1].response.status == "cancelled"
    sdk.responses.delete(running.id)
    with pytest.raises(openai.NotFoundError) as caught:
        sdk.responses.retrieve(running.id)
    assert caught.value.code == "response_not_found"


def test_the_openai_sdk_takes_a_csv_from_upload_to_deletion(sdk, harness, parking):
    table = sdk.files.create(file=("sales.csv", b"\xef\xbb\xbfitem,count\r\na,2\r\nb,40\r\n"), purpose="user_data")
    assert table.id in [file.id for file in sdk.files.list()] and sdk.files.retrieve(table.id) == table
    script = "run awk -F, '{total += $2} END {print total}' sales.csv > summary.txt\nsay See summary.txt"
    content = [{"type": "input_text", "text": script}, {"type": "input_file", "file_id": table.id}]
    first = sdk.responses.create(input=[{"role": "user", "content": content}], metadata={"harness_id": harness})
    [cited] = first.output[-1].content[0].annotations
    assert sdk.containers.files.content.retrieve(cited.file_id, container_id=cited.container_id).read() == b"42\n"
    assert [file.path for file in sdk.containers.files.list(cited.container_id)] == ["summary.txt"]
    assert sdk.containers.retrieve(cited.container_id).id == cited.container_id
    assert sdk.files.delete(table.id).deleted

    parking.wait_until_parked(first.to_dict())
    second = sdk.responses.create(input="run cat summary.txt sales.csv\nrecall", previous_response_id=first.id)
    assert (
        second.output[1].output.startswith("42\n")
        and "b,40" in second.output[1].output
        and script in second.output_text
    )

    session = f"/sessions/{first.metadata['session_id']}"
    link = parking.url + sdk.post(f"{session}/share", cast_to=object)["url"]
    assert len(ok(httpx.get(link, trust_env=False))["turns"]) == 2
    sdk.delete(session, cast_to=object)
    assert httpx.get(link, trust_env=False).status_code == 404
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(cited.file_id)


def test_the_harnessrouter_client_runs_streams_and_continues(parking, harness, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    router = HarnessRouter(parking.url, parking.key)
    assert router.discover()["protocol"] == "uhp"
    first = router.run("write a.txt hi\nsay first", harness_id=harness)
    assert "say first" in text_of(router.continue_(first["id"], "recall"))
    assert router.collect("say streamed", previous_response_id=first["id"]).text.strip() == "streamed"
    [file] = router.session_files(session_of(first))
    assert router.download_file(file["container_id"], file["id"]) == b"hi"
    assert router.delete_session(session_of(first))["deleted"]
