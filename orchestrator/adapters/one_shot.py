"""Any CLI that takes one prompt and exits. The process that the server holds is images/one_shot_runner.py."""

import json
import re
import shlex
from dataclasses import replace
from functools import cache
from importlib import resources

from pydantic import Field

from orchestrator.adapters import stdio_watch, templates, turns
from orchestrator.adapters.interface import Asked, Launch, Message, Overheard, Prompt, Setup, Step
from orchestrator.adapters.one_shot_events import Shown
from orchestrator.settings.bases import Profile
from sandbox_agent import layout

_RUNNER = f"{layout.HOME}/.fumehood/one-shot.py"
_PLAN = f"{layout.HOME}/.fumehood/one-shot.json"
_LATEST = "latest"  # The name of a conversation that only its transcript knows.
_NAME = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)  # It becomes an argument, so it must not look like an option.
# With -p, bash reads no start-up file, which would put the agent's own programs first on PATH.
_FILTERING = ("/bin/bash", "-po", "pipefail", "-c", '"$@" | jq -Rc --unbuffered "fromjson? | objects | ($0\n)"')
_LOST = "The command no longer has its conversation"


class OneShot(turns.TurnTaker):
    servers: list[str] = Field(default=[])
    needs_name: bool = False
    name: str = ""  # Of the conversation, as the command printed it.
    shown: Shown = Field(default_factory=Shown)

    def launch(self, profile: Profile, setup: Setup, *, resume: bool) -> Launch:
        dialect, servers = profile.one_shot, stdio_watch.servers(profile.one_shot, setup)

        def on(model: str) -> Launch:
            return templates.launch(profile, replace(setup, model=model, models=setup.helper_models), servers)

        usual, filtering = on(setup.model), (*_FILTERING, dialect.events_filter) if dialect.events_filter else ()
        commands = {
            model: {
                "argv": (*filtering, *launch.argv),
                "env": dict(sorted(launch.env.items() - setup.env.items())),
                "files": {path: text for path, text in launch.files.items() if text != usual.files[path]},
            }
            for model in dict.fromkeys((setup.model, *setup.models))
            for launch in [on(model)]
        }
        saved = [f"{layout.HOME}/{path}" for path in profile.saved]
        has_file = f'[ -n "$(find {shlex.join(saved)} -type f -size +0 -print -quit)" ]' if saved else "true"
        plan = {
            "commands": commands,
            "output": None if profile.is_overheard else dialect.output or "text",
            "resume_args": dialect.resume_args,
            "resume_test": dialect.resume_test or has_file,
            "rebuilt": [f"{layout.HOME}/{path}" for path in profile.own_paths],
            "kept": [layout.PLUGIN_DATA, layout.SECRETS, *saved],
        }
        files = {**usual.files, _RUNNER: _runner(), _PLAN: json.dumps(plan)}
        argv = ("python3", "-IS", _RUNNER, layout.AGENT_DIR, _PLAN)
        return stdio_watch.installed(Launch(argv, setup.env, files), setup)

    def open(self, profile: Profile, setup: Setup, conversation: str | None) -> Step:
        self.conversation, self.name = conversation, conversation or ""
        self.servers = [server.name for server in setup.mcp_servers]
        self.needs_name = profile.one_shot.names_conversation
        self.shown = Shown(aside_pattern=profile.one_shot.aside_pattern)
        return Step(send=[{"method": "open"}])

    def _start(self, prompt: Prompt) -> Step:
        before = turns.reminder(turns.turn_instructions(prompt)) if prompt.instructions else ""
        if prompt.context or prompt.text.lstrip().startswith(("/", "!", "-")):
            before += f"{prompt.context or turns.NO_CONTEXT}\n"
        run = {"prompt": before + prompt.text, "model": prompt.model, "conversation": self.conversation}
        return Step(send=[{"method": "run", **run, "has_context": bool(prompt.context)}])

    def _stop(self) -> Step:
        return Step(send=[{"method": "stop"}])

    def overhear(self, fact: Overheard) -> Step:
        if not self.running:
            return Step()
        return Step(self.shown.asked(fact) if isinstance(fact, Asked) else self.shown.said(fact))

    def receive(self, message: Message) -> Step:
        method = message.get("method")
        if method == "opened" and not self.ready:
            return self._handshake_over(_LOST if self.conversation and not message["can_resume"] else "")
        if method == stdio_watch.METHOD:
            return self._unavailable(message["params"], self.servers)
        if method == "printed" and self.running:
            if _NAME.fullmatch(name := str(message["line"].get("conversation") or "")):
                self.name = name
            return Step(self.shown.printed(message["line"]))
        if method == "exited" and self.running:
            return self._exited(message["error"], can_resume=bool(message["can_resume"]))
        return Step()

    def _exited(self, error: str, *, can_resume: bool) -> Step:
        if can_resume:
            self.conversation = (self.name or None) if self.needs_name else _LATEST
        elif self.conversation:
            self.broken = _LOST
        events = self.shown.close(completed=not (error or self.interrupting))
        ended = self._end("interrupted") if self.interrupting else self._end("failed" if error else "completed", error)
        return Step(events + ended.events)


@cache
def _runner() -> str:
    return (resources.files("images") / "one_shot_runner.py").read_text("utf-8")
