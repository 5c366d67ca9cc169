"""Seeded users. They keep what they were told, for the invariants to judge."""

import asyncio
import itertools
import json
import math
import time
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field, replace

from tests.simulation import queueing, typed
from tests.simulation.provider import LOG, MODEL, Script
from tests.simulation.reviewers import ITEM

TERMINAL = ("response.completed", "response.failed", "response.incomplete", "response.cancelled")
RETRY_SECONDS = 0.4
MOST_TASKS = 4


@dataclass(eq=False)
class Task:
    script: Script
    body: dict
    key: str | None
    parent: "Task | None"
    session: str | None = None
    id: str | None = None
    sent_at: float = math.inf
    ended_at: float = math.inf
    refusals: list = field(default_factory=list)  # Status, code, and when it was asked and answered.
    may_exist: bool = False  # An answer to it was lost.
    views: list = field(default_factory=list)  # For each reader, the events that it saw.
    answers: list = field(default_factory=list)  # The response, each time it came as JSON.
    repeat: asyncio.Task | None = None
    final: dict | None = None
    log: list | None = None  # The session's file after it, if it completed.
    was_cancelled: bool = False
    was_deleted: bool = False

    @property
    def is_held(self):
        return "fumehood_approvals" in self.body

    @property
    def is_branch(self):
        return self.body.get("branch", False)


class Clients:
    def __init__(self, world):
        self.tasks = []
        self.doomed_sessions = {}  # A deletion was asked for; true once it was confirmed.
        self._world = world
        self._random = world.random_for("clients")
        self._typing = world.random_for("typed")
        self._names = itertools.count()

    async def run(self):
        async with asyncio.TaskGroup() as self._group:
            for _ in range(self._random.choice((2, 3, 4) if self._world.is_queueing else (1, 1, 1, 1, 1, 2, 2, 3))):
                self._group.create_task(self._use_a_session(None))
        self._group = None

    async def call(self, method, path, body=None, headers=None):
        """The status and the body, from any server."""
        with closing(self._world.some_server().request(method, path, body, headers)) as reply:
            return await self._whole(reply, await reply.status(), f"{method} {path}")

    async def insist(self, method, path):
        while True:
            with suppress(ConnectionError):
                status, answer = await self.call(method, path)
                if status not in (409, 503):
                    return status, answer
            await asyncio.sleep(RETRY_SECONDS)

    async def read_events(self, response_id, view, *, leaves=0):
        """Reconnects until it has the terminal event, or the response is gone."""
        while not (view and view[-1]["type"] in TERMINAL):
            path = f"/v1/responses/{response_id}?stream=true&starting_after={len(view) - 1}"
            with suppress(ConnectionError), closing(self._world.some_server().request("GET", path)) as reply:
                if (status := await reply.status()) == 200:
                    await self._take_events(reply, view, leaves)
                elif (await self._whole(reply, status, path))[0] == 404:
                    return
            if not (view and view[-1]["type"] in TERMINAL):
                await asyncio.sleep(self._random.uniform(0, RETRY_SECONDS))

    async def delete_session(self, session):
        self.doomed_sessions.setdefault(session, False)
        status, answer = await self.insist("DELETE", f"/v1/sessions/{session}")
        self._world.expect(status in (200, 404), "a session can be deleted", answer)
        self.doomed_sessions[session] = True
        status, answer = await self.insist("GET", f"/v1/sessions/{session}")
        self._world.expect(status == 404, "a deleted session is gone", answer)

    async def _whole(self, reply, status, what):
        content = b"".join([chunk async for chunk in reply.chunks()])
        self._world.note("answer", what, status, content)
        self._world.expect(status != 500, "no request fails with 500", what)
        return status, json.loads(content) if content.startswith(b"{") else content

    async def _take_events(self, reply, view, leaves, on_first=None):
        unread = b""
        async with aclosing(reply.chunks()) as chunks:
            async for chunk in chunks:
                *lines, unread = (unread + chunk).split(b"\n")
                for line in (line for line in lines if line.startswith(b"data: ")):
                    self._world.note("event", line)
                    view.append(json.loads(line[6:]))
                    if view[-1]["type"] == "response.output_text.delta":
                        self._world.faults.entered("a reader gets text", self._world.some_server())
                    if view[-1]["type"] == "response.output_item.added" and view[-1]["item"]["type"] == ITEM:
                        self._world.reviewers.notice(view[-1]["item"], self._spawn)
                    if on_first and len(view) == 1:
                        on_first(view[0]["response"])
                if self._chance(leaves):
                    return

    def _spawn(self, work):
        if self._group:
            self._group.create_task(work)
        else:
            work.close()

    def _chance(self, share):
        return self._random.random() < share

    async def _use_a_session(self, branch_point):
        parent, is_branch = branch_point, branch_point is not None
        for _ in range(self._random.choice((1, 1, 2, 2, 3))):
            await asyncio.sleep(self._random.choice((0, 0, 0.05, 0.2, 1)) * self._random.random())
            if len(self.tasks) >= MOST_TASKS or (parent and parent.session in self.doomed_sessions):
                return
            task = self._new_task(parent, is_branch)
            await self._see_through(task)
            if task.final and not task.was_deleted:
                parent, is_branch = task, False
                if self._chance(0.15):
                    self._group.create_task(self._use_a_session(task))

    def _new_task(self, parent, is_branch):
        pick = self._random.choice
        script = Script(
            f"T{next(self._names)}", pick((0, 0, 1, 1, 2)), pick((1, 2, 3)), pick((0, 0.01, 0.1)), pick((0, 0.05, 0.6))
        )
        if is_held := self._chance(self._world.holding):
            script = replace(script, **pick(({"steps": 1}, {"steps": 1}, {"steps": 2}, {"steps": 0, "repeats": 2})))
        body = {"input": script.prompt, "model": MODEL, **pick(({"stream": True}, {"background": True}, {}))}
        if self._world.is_queueing and self._chance(0.7):
            body["background"] = True
        if is_held:
            body["background"] = body.get("background") or not body.get("stream")  # A reviewer has to hear of it.
            body["fumehood_approvals"] = [{"commands": ["echo"], "expire_seconds": pick((1, 3, 3))}]
        if parent:
            body |= {"previous_response_id": parent.id, "branch": is_branch}
        rare = ({"fumehood_check": "sleep 0.2; echo checked"}, {"timeout_seconds": 1}, {"max_step": 1})
        body |= pick(rare) if self._chance(0.25) else {}
        if self._typing.random() < 0.15:
            body["text"] = typed.FORMAT
        key = f"key-{script.name}" if self._chance(0.7) else None
        self.tasks.append(task := Task(script, body, key, parent, parent.session if parent and not is_branch else None))
        return task

    async def _see_through(self, task):
        task.sent_at = time.monotonic()
        if self._chance(self._world.meddling):
            self._group.create_task(self._meddle(task))
        if task.key and self._chance(0.2):
            task.repeat = self._group.create_task(self._submit(task, after=self._random.choice((0, 0.01, 0.5))))
        await self._submit(task)
        if task.id and not task.final:
            view = max(task.views, key=len, default=None)
            task.views.append(view := list(view or ()))
            await self.read_events(task.id, view, leaves=self._random.choice((0, 0, 0.2)))
            if view and view[-1]["type"] in TERMINAL:
                task.final = view[-1]["response"]
        task.ended_at = time.monotonic()
        if task.final and task.final["status"] == "completed":
            task.log = await self._download_log(task.session)

    async def _submit(self, task, after=0):
        """Without a key, a request whose answer was lost is not sent again."""
        await asyncio.sleep(after)
        for _ in range(40):
            if task.id and task.session in self.doomed_sessions:  # Its key goes with it, so this would be a new task.
                return
            try:
                status = await self._post(task)
            except ConnectionRefusedError:
                status = 503
            except ConnectionError:
                task.may_exist, status = True, 503
            is_busy = status == 409 and task.refusals[-1][1] == "session_busy"
            if task.id or (status not in (429, 503) and not is_busy) or (task.may_exist and not task.key):
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _post(self, task):
        asked_at, headers = time.monotonic(), {"idempotency-key": task.key} if task.key else {}
        with closing(self._world.some_server().request("POST", "/v1/responses", task.body, headers)) as reply:
            status = await reply.status()
            if status == 200 and task.body.get("stream"):
                task.may_exist = True
                task.views.append(view := [])
                await self._take_events(reply, view, 0.05, lambda response: self._accepted(task, response))
                if not view:  # The status comes ahead of the first event, and does not name the task.
                    raise ConnectionAbortedError
                if view[-1]["type"] in TERMINAL:
                    task.final = view[-1]["response"]
                return status
            _, answer = await self._whole(reply, status, task.script.name)
        if status == 200:
            self._accepted(task, answer)
            task.answers.append(answer)
            if answer["status"] != "in_progress":
                task.final = answer
        elif "response_id" in (answer["error"]["detail"] or {}) or (
            status == 404 and task.session in self.doomed_sessions
        ):
            task.may_exist = True  # A deletion may have come while it waited for the task's end.
        else:
            queueing.check_refusal(self._world, task, answer["error"])
            task.refusals.append((status, answer["error"]["code"], asked_at, time.monotonic()))
        return status

    def _accepted(self, task, response):
        self._world.expect(task.id in (None, response["id"]), "a repeated request is the same task", task.script.name)
        is_news, task.id, task.session = not task.id, response["id"], response["metadata"]["session_id"]
        if is_news:
            self._world.steerers.notice(task, self._spawn)
        if is_news and (self._chance(0.2) or (task.is_held and not task.body.get("stream"))):
            task.views.append(view := [])
            self._group.create_task(self.read_events(task.id, view, leaves=0.3))

    async def _meddle(self, task):
        await self._world.some_step(within=self._random.choice((30, 100, 300)))
        aims_at_answer = "text" in task.body and self._chance(0.5)
        while task.ended_at == math.inf:
            if task.id in self._world.validating if aims_at_answer else task.session:
                break
            await asyncio.sleep(0.02)
        what = self._random.choice(("cancel", "cancel", "cancel session", "delete", "delete session"))
        repeats = [each.repeat for each in self.tasks if each.repeat and each.session == task.session]
        if what.startswith("delete") and repeats:  # A key is forgotten with its task, and would then start a new one.
            await asyncio.wait(repeats)
        self._world.note(what, task.script.name)
        if what == "delete session" and task.session:
            await self.delete_session(task.session)
        elif what == "delete" and task.id:
            task.was_deleted = True
            await self.insist("DELETE", f"/v1/responses/{task.id}")
        elif what == "cancel" and task.id:
            task.was_cancelled = True
            await self.insist("POST", f"/v1/responses/{task.id}/cancel")
        elif task.session:
            with self._world.excusing("cancel", task.session):
                await self.insist("POST", f"/v1/sessions/{task.session}/cancel")

    async def _download_log(self, session):
        status, listing = await self.insist("GET", f"/v1/sessions/{session}/files")
        if status != 200:
            return None
        for file in (file for file in listing["files"] if file["filename"] == LOG):
            path = f"/v1/containers/{file['container_id']}/files/{file.get('file_id') or file['id']}/content"
            with suppress(ConnectionError):
                status, content = await self.call("GET", path)
                return content.decode().split() if status == 200 else None
            return None
        return []
