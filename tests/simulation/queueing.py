"""What must hold of tasks that wait for room. That none is lost, or runs twice, is checked for every task alike."""

from orchestrator.store.queue import POSITION
from tests.simulation.server import query

SHORT_WAIT = 1
_STARTED = "SELECT count(*) FROM plans WHERE response_id NOT IN (SELECT response_id FROM queue)"


def check_refusal(world, task, error):
    is_for_room = "(capacity)" in error["message"] or "(concurrent_tasks)" in error["message"]
    is_for_good = "could not be saved" in error["message"]
    may_be_refused = not task.body.get("background") or not is_for_room or is_for_good
    world.expect(may_be_refused, "a background task waits for room", task.script.name, error)


def check_room(world):
    if most := world.settings.tenants["default"].concurrent_tasks:
        world.expect(query(world.folder, _STARTED)[0][0] <= most, "no more tasks run than the tenant may")


def check_log(world, task, events):
    name, was_queued = task.script.name, POSITION in events[0]["response"]["metadata"]
    starts = sum(event["type"] == "response.in_progress" for event in events)
    world.expect(starts == 1 or (was_queued and not starts), "a task starts once", name)
    world.expect(starts or not world.witness.prompts[task.script.prompt], "a task in the queue does not run", name)
    metadata = events[-1].get("response", {}).get("metadata", {})
    is_told = ("fumehood_queued_seconds" in metadata) == was_queued or task.id in world.mistaken
    world.expect(is_told and POSITION not in metadata, "a task's end says how long it waited", name, metadata)


def never_started(task):
    has_work = any(item["type"] != "fumehood_steer" for item in task.final["output"])
    return "fumehood_queued_seconds" in task.final["metadata"] and not has_work


def waited_too_long(world, task):
    is_timeout = (task.final["error"] or {}).get("code") == "fumehood_queue_timeout"
    return is_timeout and task.final["metadata"]["fumehood_queued_seconds"] >= world.settings.queue.wait_seconds
