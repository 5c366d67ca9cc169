"""No way of acting in a sandbox lets one person answer a rule that asks for two."""

from tests.approvals.team import TOUCH, decide
from tests.support.client import eventually, ok, refusal, session_of

OTHER_PERSON = "fumehood_other_person_required"


def test_a_check_is_held_to_the_rules_and_is_on_the_record(team):
    rules, harness = [{"commands": ["touch"], "other_person": True}], team.admin.ready_made("claude-code")
    for held in (rules, [{"tools": ["shell"], "other_person": True}]):
        refused = team.dev.post_task(
            "say a", harness=harness, fumehood_approvals=held, fumehood_check="cd . && touch a"
        )
        assert refusal(refused, 403, OTHER_PERSON)["param"] == "fumehood_check"
    task = team.dev.run("say a", harness=harness, fumehood_approvals=rules, fumehood_check="echo checked")
    query = {"session": session_of(task), "kind": "command_start"}
    [entry] = ok(team.admin.get("/v1/audit/entries", params=query))["data"]
    assert (entry["actor"]["user"], entry["content"]) == ("dev-1", {"command": "echo checked"})


def test_someone_who_has_been_inside_cannot_approve(team):
    first = team.dev.run("say a", harness=team.admin.ready_made("claude-code"))
    ok(team.admin.put(f"/v1/sessions/{session_of(first)}/files/planted", json={"content": "a"}))
    task, request = team.hold("run touch made", rules=[{"commands": ["touch"], "other_person": True}], after=first)
    assert "inside" in refusal(decide(team.admin, request), 403, OTHER_PERSON)["message"]
    ok(decide(team.colleague, request))
    assert team.dev.finished(task)["status"] == "completed"


def test_a_rule_that_a_harness_gains_binds_the_task_that_asks_again(team):
    harness = team.harness("claude-code", fumehood_approvals=TOUCH)
    task, first = team.hold("run touch made\nrun touch again", rules=[], harness=harness)
    stricter = {"base": "claude-code", "fumehood_approvals": [TOUCH[0] | {"other_person": True}]}
    ok(team.admin.put(f"/v1/harnesses/{harness}", json=stricter))
    eventually(lambda: len(team.records(task)) == 2)
    refusal(decide(team.dev, second := team.pending(task)), 403, OTHER_PERSON)
    ok(decide(team.colleague, second, "deny"))
    assert team.dev.finished(task) and not first["other_person"] and team.files(task) == []
