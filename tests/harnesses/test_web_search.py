"""Search at the provider, where policy allows it."""


def test_codex_offers_it_on_a_model_that_its_catalogue_marks_lite(start_server, provider):
    with start_server('[egress.default]\nprovider_tools = ["web_search"]').client() as client:
        response = client.run("run echo searching", harness=client.ready_made("codex"), model="gpt-6.2-sol")
    assert "searching" in str(response["output"])
    assert "web_search" in [tool["type"] for tool in provider.requests[-1].body["tools"]]
