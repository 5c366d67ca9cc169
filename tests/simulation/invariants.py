"""What must hold, whatever the faults were."""

import asyncio
from collections import Counter

from tests.simulation import queueing, typed
from tests.simulation.clients import TERMINAL
from tests.simulation.provider import LOG
from tests.simulation.server import query

TRIES, LEAP_SECONDS = 100, 10
# Longer than the grace that the server gives to content without a row.
AN_HOUR = 3600
SESSION_TABLES = (
    "sessions",
    "sandboxes",
    "responses",
    "plans",
    "progress",
    "queue",
    "events",
    "files",
    "blobs",
    "leases",
    "approvals",
    "steers",
)


async def check_turns(world):
    """Reads each stored log through the API, and holds it against all that the clients and the CLIs saw."""
    clients, expect = world.clients, world.expect
    running = "SELECT id FROM responses WHERE status = 'in_progress'"
    # A task that nobody heard of waits out each of its approvals.
    expect(await _eventually(lambda: not query(world.folder, running), 0.2), "every accepted turn ends")
    stored = query(world.folder, "SELECT user_text, id, session_id FROM responses WHERE NOT imported")
    for task in clients.tasks:
        name, rows = task.script.name, [row[1:] for row in stored if row[0] == task.script.prompt]
        expect(len(rows) <= 1, "a repeated request is the same task", name)
        fresh_starts = world.provider.turned_down[name, "refused"]
        if "kill_cli" in world.faults.struck:  # A CLI that dies in two turns running may have a bad transcript too.
            fresh_starts = max(fresh_starts, world.started_over.count(task.id))
        expect(world.witness.prompts[task.script.prompt] <= 1 + fresh_starts, "no prompt reaches a CLI twice", name)
        for command, count in Counter(task.script.commands).items():
            expect(world.witness.tool_runs[command] <= count, "no tool runs twice", name)
        if not (task.id or task.may_exist):
            expect(not rows and not world.witness.prompts[task.script.prompt], "a refusal leaves nothing", name)
        if rows and not task.id:
            task.id, task.session = rows[0]
        if task.id:
            await _check_log(world, task)
            await world.steerers.check(task)
        if task.id and task.is_held:
            await world.reviewers.check(task)
    for task in clients.tasks:
        _check_refusals(world, task)
        if task.final:
            _check_outcome(world, task)


async def _check_log(world, task):
    expect, name, events = world.expect, task.script.name, []
    await world.clients.read_events(task.id, events)
    status, response = await world.clients.insist("GET", f"/v1/responses/{task.id}")
    if task.was_deleted or task.session in world.clients.doomed_sessions:
        expect(status == 404 and not events, "what was deleted is gone", name)
        events = max(task.views, key=len, default=[])
    elif expect(status == 200, "an accepted task is kept", name):
        task.final = task.final or response
        expect([event for event in events if event["type"] in TERMINAL] == events[-1:], "one terminal event", name)
        expect(events[-1].get("response") == response == task.final, "the response agrees with its events", name)
        if task.id not in world.mistaken:  # Giving up stores no output, which may be what the mistake is about.
            _check_items(world, name, events, response)
        queueing.check_log(world, task, events)
    expect([event["sequence_number"] for event in events] == list(range(len(events))), "no gap", name)
    for view in task.views:
        expect(view == events[: len(view)], "a reader sees a prefix of the stored log", name)


def _check_items(world, name, events, response):
    done, added, texts = {}, 0, Counter()
    for event in events:
        added += event["type"] == "response.output_item.added"
        if event["type"] == "response.output_item.done":
            world.expect(event["output_index"] not in done, "an item ends once", name)
            done[event["output_index"]] = event["item"]
        elif event["type"] == "response.output_text.delta":
            texts[event["item_id"]] = (texts[event["item_id"]] or "") + event["delta"]
    items = [done[index] for index in sorted(done)]
    agree = items == response["output"] and added == len(items)
    agree &= all(_text(item) in ("", texts[item["id"]]) for item in items if item["type"] == "message")
    world.expect(agree, "the response agrees with its events", name)


def _check_outcome(world, task):
    expect, script, final = world.expect, task.script, task.final
    name, status = script.name, final["status"]
    texts = [_text(item) for item in final["output"] if item["type"] == "message"]
    words = [word for text in (typed.check(world, task) if "text" in task.body else texts) for word in text.split()]
    is_once = expect(len(words) == len(set(words)), "no message twice", name, words)
    if status != "completed":
        reason = (final["incomplete_details"] or {}).get("reason")
        asked_for = {"timeout": "timeout_seconds", "max_steps": "max_step"}.get(reason) in task.body
        is_excused = asked_for or typed.may_fail(task) or status in world.excused_statuses(task)
        expect(is_excused, "a turn that no fault excuses completes", name, status, reason, final["error"])
        return
    said = [delta.strip() for step in range(len(script.commands) + 1) for delta in script.deltas(step)]
    expect(words == said or not is_once, "a completed turn has the right text", name, words)
    results = [item["output"].split() for item in final["output"] if item["type"] == "function_call_output"]
    expect(len(results) == len(script.commands), "a completed turn shows each tool's result", name)
    results = [
        result for result, command in zip(results, script.commands, strict=False) if _added_a_line(world, task, command)
    ]
    expect([result[-1] for result in results] == _lines(world, task), "a completed turn shows each tool's result", name)
    if "fumehood_check" in task.body:
        check = final["metadata"]["fumehood_check"]
        is_right = (check["status"], check["output"]) == ("passed", "checked\n")
        expect(is_right or world.excused_statuses(task), "a completed turn has its check", name, check)
    is_lost = task.log is None or task.session in world.clients.doomed_sessions
    _check_inheritance(world, task, [*results[-1:], *([] if is_lost else [task.log])])


def _check_inheritance(world, task, logs):
    """A turn that did not complete may or may not have left its lines. One that did has, and is remembered."""
    line, ancestor = [], task
    while ancestor:
        line.insert(0, ancestor)
        ancestor = ancestor.parent
    certain = [each for each in line if each.final["status"] == "completed" and not each.was_deleted]
    lines = [line for each in certain for line in _lines(world, each)]
    sessions = [each.session for each in line]
    uncertain = [each for each in world.clients.tasks if each.session in sessions and each not in line]
    uncertain = [each for each in uncertain if each.sent_at < task.sent_at] + [*set(line) - set(certain)]
    optional = {line for each in uncertain for line in each.script.lines}
    for log in logs:
        is_right = [line for line in log if line not in optional] == lines and len(log) == len(set(log))
        world.expect(is_right or task.was_deleted, "a completed turn has the right files", task.script.name, log, lines)
    request = world.provider.requests.get(task.script.name, "")
    may_start_blank = any(world.provider.turned_down[each.script.name, "refused"] for each in (*line, *uncertain))
    for each in () if may_start_blank else certain[:-1]:
        is_known = f"{each.script.name}/{len(each.script.commands)}/0" in request
        world.expect(is_known, "the model is told of earlier turns", task.script.name, each.script.name)


def _check_refusals(world, task):
    clients, parent = world.clients, task.parent
    is_gone = any(each.was_deleted or each.session in clients.doomed_sessions for each in (task, parent) if each)
    unheard_of = [each for each in clients.tasks if each.may_exist and not any(each.views) and each is not task]
    unheard_of += [each for each in clients.tasks if each.was_deleted]  # It runs on, and nobody sees it end.
    for status, code, asked_at, answered_at in task.refusals:
        is_fair = is_gone or status == 503 or (status == 429 and world.is_crowded)
        if code == "branch_unavailable":
            is_fair |= parent.final["status"] != "completed"
        elif code == "session_busy":
            is_fair |= any(each.session == parent.session and each.sent_at < asked_at for each in unheard_of)
            is_fair |= world.replicas > 1 and answered_at - asked_at > 2 * world.settings.lease_seconds  # Not let go.
        world.expect(is_fair, "a task is refused only for a cause", task.script.name, status, code)


async def check_nothing_is_left(world):
    """First with the sessions at rest, and then with all of them deleted."""

    def left(*, sessions_too):
        recorded = set(query(world.folder, "SELECT owner, name FROM blobs"))
        content = {(path.parent.name, path.name) for path in (world.folder / "blobs").glob("*/*")}
        live = {session for (session,) in query(world.folder, "SELECT session_id FROM sandboxes")}  # Not swept yet.
        unrecorded = sorted(blob for blob in content - recorded if blob[0] not in live)
        found = {"blobs without a row": unrecorded, "rows without a blob": sorted(recorded - content)}
        for server in world.servers:
            found |= server.held() if server.app else {"a server": "not up"}
        if sessions_too:
            counts = " UNION ALL ".join(f"SELECT '{table}', count(*) FROM {table}" for table in SESSION_TABLES)
            found |= dict(query(world.folder, counts))
            containers, used = world.engine.containers, world.witness.container_of.values()
            found["containers"] = [name for name in containers if name in used or not containers[name].running]
            found["more containers than the pool"] = max(0, len(containers) - world.most_warm_sandboxes)
        return {name: each for name, each in found.items() if each}

    async def expect_none(**which):
        if not await _eventually(lambda: not left(**which), 0.3, world.clock):
            world.expect(not (found := left(**which)), "nothing leaks", found)

    world.clock.wall_offset += AN_HOUR
    await expect_none(sessions_too=False)
    for (session,) in query(world.folder, "SELECT id FROM sessions ORDER BY id"):
        await world.clients.delete_session(session)
    await expect_none(sessions_too=True)


async def _eventually(check, pause, clock=None):
    """With a clock it also leaps ahead, which brings slow chores on without running the quick ones all the way."""
    for attempt in range(TRIES):
        if check():
            return True
        if clock and attempt:
            clock.now += LEAP_SECONDS
        await asyncio.sleep(pause)
    return False


def _added_a_line(world, task, command):
    """Of a task that completed."""
    return LOG in command and (not task.is_held or world.witness.tool_runs[command])


def _lines(world, task):
    return [command.split()[1] for command in task.script.commands if _added_a_line(world, task, command)]


def _text(message):
    return "".join(part["text"] for part in message["content"])
