"""The one answer from which the console draws a session."""

import json

from tests.support.client import items_of, ok, refusal, session_of


def test_a_transcript_has_whole_turns_and_a_link_only_what_it_may_show(server):
    with server.client(server.new_key("default", "--user", "transcript-user")) as client:
        script = "think {bytes:40}\nsay first\nrun curl -sS https://refused.invalid/\nrun true\nsay last"
        first = client.run(script, metadata={"note": "private-note"})
        second = client.run("fail 401", after=first, status="failed")
        path = f"/v1/sessions/{session_of(first)}"
        whole = ok(client.get(f"{path}/transcript"))
        assert [turn["response"] for turn in whole["turns"]] == [first, second]
        for after, later in ((first["id"], [second["id"]]), (second["id"], []), ("resp_gone", whole["ids"])):
            part = ok(client.get(f"{path}/transcript", params={"after": after}))
            assert ([turn["id"] for turn in part["turns"]], part["ids"]) == (later, [first["id"], second["id"]])
        refusal(client.get(f"{path}/transcript?afer=x"), 400, "invalid_input")
        link = ok(client.post(f"{path}/share"))["url"]
        del client.headers["authorization"]
        shared = ok(client.get(f"{link}/transcript"))

    refused, allowed = items_of(first, "function_call_output")
    assert refused["fumehood_failed"] and refused["fumehood_denials"] == first["metadata"]["fumehood_denials"]
    assert not {"fumehood_failed", "fumehood_denials"} & set(allowed)
    assert 0 < items_of(first, "function_call")[0]["fumehood_at"] <= refused["fumehood_at"]

    kinds = [item["type"] for item in first["output"]]
    assert ["reasoning"] + [item["type"] for item in shared["turns"][0]["response"]["output"]] == kinds
    assert shared["turns"][1]["response"]["error"] == {"code": "provider_error"}
    for hidden in ("x" * 40, "transcript-user", "private-note", second["error"]["message"]):
        assert hidden in json.dumps(whole) and hidden not in json.dumps(shared)
