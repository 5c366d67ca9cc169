"""Tasks that want JSON. Their scripts end in prose, so each answer needs a correction."""

import json

FORMAT = {"format": {"type": "json_object"}}
REFUSED = "Your answer was refused:"
ITEM = "fumehood_correction"


def is_stubborn(script):
    """It never gives JSON."""
    return script.words == 3


def corrected(script):
    return "Sorry." if is_stubborn(script) else _answer(script)


def check(world, task):
    """Returns what the script said."""
    final, script, expect = task.final, task.script, world.expect
    messages = [item["content"][0]["text"] for item in final["output"] if item["type"] == "message"]
    expect(messages in ([], [_answer(script)]), "a typed answer is the only message", messages)
    expect(messages or final["status"] != "completed", "a typed task completes only with its answer", script.name)
    if task.id not in world.mistaken:
        sent, stored = world.witness.corrections[script.name], sum(item["type"] == ITEM for item in final["output"])
        is_right = sent <= stored <= world.settings.limits.answer_retries
        expect(is_right, "no correction reaches a CLI twice", script.name, sent, stored)
    drafts = [item["summary"][0]["text"] for item in final["output"] if item.get("fumehood_draft")]
    return [text for text in drafts if text != corrected(script)]


def may_fail(task):
    """A steering message that comes late has the fake CLI say nothing, which takes a correction too."""
    is_steered = any(item["type"] == "fumehood_steer" for item in task.final["output"])
    is_invalid = (task.final["error"] or {}).get("code") == "fumehood_invalid_answer"
    return is_invalid and (is_stubborn(task.script) or is_steered)


def _answer(script):
    return json.dumps({"said": script.deltas(len(script.commands))[0]})
