"""Messages to a running task."""

from orchestrator.checks.subject import Json, Subject, expect, items, text


def joined_or_returned(subject: Subject) -> None:
    message = "run echo ran >> steered.txt\nsay course-changed"
    record = _steer(subject, "run sleep 1\nstall 1\nsay done", "response.function_call_arguments.done", message)
    response = subject.ended(subject.last, "completed")
    shown = [(item["text"], item["status"]) for item in items(response, "fumehood_steer")]
    expect((record["state"], shown) == ("joined", [(message, "completed")]), f"it is {record['state']}, as {shown}")
    expect((content := subject.file("steered.txt")) == "ran\n", f"its command wrote {content!r}")
    expect(text(response).strip().endswith("course-changed"), f"the answer is {text(response)!r}")

    record = _steer(subject, "count 200 slowly", "response.output_text.delta", "say course-dropped", cancels=True)
    known = text(subject.run("find course-"))
    expect("course-changed" in known, "the conversation lacks a message that joined it")
    expect(record["state"] != "waiting", "a message outlasted its task")
    expect(record["state"] == "joined" or "course-dropped" not in known, "the model has a message that was returned")


def _steer(subject: Subject, task: str, at: str, message: str, *, cancels: bool = False) -> Json:
    """Sends it at the first event of that type. Returns its record once the task has ended."""
    record: Json = {}
    with subject.streaming(task) as events:
        for event in events:
            if event["type"] == at and not record:
                path = f"/v1/responses/{subject.last['id']}"
                record = subject.request("POST", f"{path}/steers", {"input": message})
                if cancels:
                    subject.request("POST", f"{path}/cancel")
    expect(record, f"the task ended {subject.last['status']} with no {at}")
    return subject.request("GET", f"{path}/steers/{record['id']}")
