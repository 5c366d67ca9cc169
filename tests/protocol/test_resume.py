"""Going on from a turn that a fault cut off."""

from tests.protocol.checks import nonce
from tests.support.client import ok, refusal, session_of, text_of

RESUME = [{"type": "resume"}]


def interrupted(server, client, prompt, **task):
    response = client.start(prompt, **task)
    client.wait_for(response, "response.output_text.delta")
    server.container_of(response).kill()
    final = client.finished(response)
    assert final["error"]["detail"]["reason"] == "interrupted"
    return final


def test_only_an_interrupted_turn_can_be_resumed(client, harness):
    done = client.run("say ok", harness=harness)
    refusal(client.post_task(RESUME, after=done), 409, "resume_not_pending")
    refusal(client.post_task(RESUME), 400, "invalid_input")
    refusal(client.post_task(RESUME * 2, after=done), 400, "invalid_input")
    refusal(client.post_task([*RESUME, {"role": "user", "content": "and"}], after=done), 400, "invalid_input")
    refusal(client.post_task(RESUME, after=done, branch=True), 400, "invalid_input")
    assert ok(client.get(f"/v1/responses/{done['id']}")) == done
    assert len(ok(client.get(f"/v1/sessions/{session_of(done)}/turns"))["turns"]) == 1


def test_a_resume_tells_the_agent_and_works_once(server, client, harness):
    first = client.run("say the earlier turn", harness=harness)
    cut = interrupted(server, client, "say the first request\nstall 120", after=first)
    assert cut["error"]["detail"] == {"reason": "interrupted", "workspace": "checkpoint", "effects_may_repeat": False}
    refusal(client.post_task("say fork", after=cut, branch=True), 409, "branch_unavailable")
    cut_again = interrupted(server, client, [{"type": "resume", "note": "say the first note\nstall 120"}], after=cut)
    refusal(client.post_task(RESUME, after=cut), 409, "resume_not_pending")
    request = {"input": [{"type": "resume", "note": "recall"}], "headers": {"idempotency-key": nonce()}}
    resumed = client.run(**request, after=cut_again)
    assert session_of(resumed) == session_of(first)
    for words in ("the earlier turn", "the first request", "the first note", "cut off by a fault"):
        assert words in text_of(resumed)
    assert client.run(**request, after=cut_again) == resumed
    refusal(client.post_task(RESUME, after=cut_again), 409, "resume_not_pending")


def test_a_lost_workspace_is_resumed_too_unless_it_is_passed_over(server, client):
    lost = interrupted(server, client, "say working\nstall 120")
    assert lost["error"]["detail"]["workspace"] == "lost"
    resumed = client.run([{"type": "resume", "note": "recall"}], after=lost)
    assert "The files that it had written are gone." in text_of(resumed)
    cut = interrupted(server, client, "say working again\nstall 120", after=resumed)
    assert text_of(client.run("say something else", after=cut)) == "something else"
    refusal(client.post_task(RESUME, after=cut), 409, "resume_not_pending")
