"""Calls that wait for a person."""

import json

from orchestrator.checks.subject import Subject, expect, items, text


def held_and_denied(subject: Subject) -> None:
    task = "run echo no | tee -a held.txt\nrun echo yes | tee -a held.txt\nfind why-"
    answers = iter(({"decision": "deny", "reason": "why-not-today"}, {"decision": "approve"}))
    with subject.streaming(task, fumehood_approvals=[{"commands": ["tee -a"]}]) as events:
        for event in events:
            if event["type"] == "response.output_item.added" and "request_hash" in (item := event["item"]):
                answer = next(answers, {"decision": "deny"}) | {"request_hash": item["request_hash"]}
                subject.request("POST", f"/v1/approvals/{item['id']}/decision", answer)
    response = subject.ended(subject.last, "completed")
    asked = [item["preview"] for item in items(response, "fumehood_approval_request")]
    expect(len(asked) == 2, f"a person was asked about {asked}")
    expect((content := subject.file("held.txt")) == "yes\n", f"the commands wrote {content!r}")
    expect("why-not-today" in text(response), "the model was not told why its call was denied")
    results = items(response, "function_call_output")
    expect(len(results) == 2, f"the results are {json.dumps(results)}")
