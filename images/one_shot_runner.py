"""Stands in a sandbox where a long-lived CLI would, and runs a one-shot command for each prompt.

It is started as `python3 -IS one_shot_runner.py AGENT_DIR PLAN.json`, and speaks to orchestrator/adapters/one_shot.py
in lines of JSON. It uses only the standard library and the sandbox agent.
"""

import codecs
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

READ_BYTES = 64 * 1024
ERROR_BYTES = 1500
RECAP_CHARACTERS = 50_000
GRACE_SECONDS = 1  # The server waits for two.
POLL_SECONDS = 0.02
# Colours, cursor movements and window titles, and the start of one whose rest has yet to come.
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])")
UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|\][^\x07\x1b]{0,2000}\x1b?|[ -/]{0,8})\Z")


def send(method: str, **fields: object) -> None:
    print(json.dumps({"method": method, **fields}), flush=True)


class Home:
    """The CLI's part of the home folder, as the server made it. Nothing planted there may configure a later run."""

    def __init__(self, rebuilt: list[str], kept: list[str]) -> None:
        self._rebuilt, self._kept = rebuilt, kept
        self._folders: list[str] = []
        self._files = dict(each for path in rebuilt for each in self._read(path))

    def _read(self, path: str) -> Iterator[tuple[str, tuple[bytes, int]]]:
        if path in self._kept or os.path.islink(path):
            return
        if os.path.isdir(path):
            self._folders.append(path)
            for name in os.listdir(path):
                yield from self._read(f"{path}/{name}")
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                yield path, (file.read(), os.stat(path).st_mode)

    def rebuild(self, changed: dict[str, str]) -> None:
        from sandbox_agent import layout, restoring

        restoring.clear(layout.HOME, self._rebuilt, self._kept)
        for folder in self._folders:
            os.makedirs(folder, exist_ok=True)
        for path, (content, mode) in self._files.items():
            with open(path, "xb") as file:
                file.write(changed[path].encode(errors="replace") if path in changed else content)
            os.chmod(path, mode)


class Printer:
    """Passes a command's standard output on, in the form that its profile names."""

    def __init__(self, form: str | None) -> None:
        self.text = ""  # The end of what it has said.
        self._form = form
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._rest = ""

    def feed(self, data: bytes, *, is_last: bool = False) -> None:
        text, self._rest = self._rest + self._decoder.decode(data, is_last), ""
        if self._form == "events":
            *lines, self._rest = (text + "\n" * is_last).split("\n")
            for line in lines:
                with suppress(ValueError, RecursionError):
                    if isinstance(event := json.loads(line), dict):
                        send("printed", line=event)
                        self._remember(str(event.get("text") or ""))
            return
        if not is_last and (unfinished := UNFINISHED.search(text)):
            text, self._rest = text[: unfinished.start()], unfinished[0]
        self._remember(text := ESCAPE.sub("", text))
        if self._form and text:
            send("printed", line={"text": text})

    def _remember(self, text: str) -> None:
        self.text = (self.text + text)[-RECAP_CHARACTERS:]


class Runner:
    def __init__(self, plan: Json) -> None:
        self._plan = plan
        self._home = Home(plan["rebuilt"], plan["kept"])
        self._input = bytearray()
        self._earlier: list[Json] = []  # This task's prompts and answers, for a command that has no conversation.

    def serve(self) -> None:
        while True:
            while (message := self._next()) is None:
                self._read_input()
            if message["method"] == "open":
                send("opened", can_resume=self._can_resume())
            elif message["method"] == "run":
                try:
                    error = self._run(message)
                except (OSError, ValueError) as problem:
                    error = f"The command could not be run: {problem}"
                send("exited", error=error, can_resume=self._can_resume())

    def _read_input(self) -> None:
        if not (data := os.read(0, READ_BYTES)):
            sys.exit()
        self._input += data

    def _next(self) -> Json | None:
        if (end := self._input.find(b"\n")) < 0:
            return None
        message: Json = json.loads(self._input[:end])
        del self._input[: end + 1]
        return message

    def _can_resume(self) -> bool:
        nowhere, test = subprocess.DEVNULL, ["/bin/sh", "-c", self._plan["resume_test"]]
        return bool(self._plan["resume_args"]) and not subprocess.call(
            test, stdin=nowhere, stdout=nowhere, stderr=nowhere
        )

    def _run(self, run: Json) -> str:
        """Returns why it failed, if it did."""
        command, prompt, conversation = self._plan["commands"][run["model"]], run["prompt"], run["conversation"]
        if conversation and not self._can_resume():  # Most CLIs would begin a new one without a word.
            return "Its conversation was lost. The next task is given the earlier turns."
        if conversation or run["has_context"]:
            self._earlier = []
        if self._earlier:
            earlier = json.dumps(self._earlier, ensure_ascii=False).replace("</", "<\\/")
            prompt = f"<fumehood-context>\nYour work on this task so far: {earlier}\n</fumehood-context>\n{prompt}"
        argv = [prompt if word == "${prompt}" else word for word in command["argv"]]
        argv += [word.replace("${conversation}", conversation) for word in self._plan["resume_args"] if conversation]
        self._home.rebuild(command["files"])
        printer = Printer(self._plan["output"])
        with tempfile.TemporaryFile() as stdin:  # Unlike a pipe, it can neither fill up nor be read too early.
            stdin.write(b"" if "${prompt}" in command["argv"] else prompt.encode(errors="replace"))
            stdin.seek(0)
            env = os.environ | command["env"]
            child = subprocess.Popen(
                argv, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env, process_group=0
            )
        with child:
            errors = self._follow(child, printer)
        printer.feed(b"", is_last=True)
        self._earlier.append({"prompt": run["prompt"], "answer": printer.text})
        if not child.returncode:
            return ""
        said = ESCAPE.sub("", errors.decode(errors="replace")).strip() or printer.text[-ERROR_BYTES:].strip()
        return f"The command exited with status {child.returncode}: {said}".removesuffix(": ")

    def _follow(self, child: "subprocess.Popen[bytes]", printer: Printer) -> bytes:
        """Until it exits. What it has left running may hold its pipes for longer."""
        assert child.stdout and child.stderr
        stdout, errors, kill_at = child.stdout.fileno(), b"", None
        pipes = [stdout, child.stderr.fileno()]
        last_reads = 32  # More than a pipe holds.
        while last_reads:
            has_exited = child.poll() is not None
            if kill_at is None and self._next():  # Only a stop can come now.
                kill_at = time.monotonic() + GRACE_SECONDS
                self._signal(child, signal.SIGINT)  # So that it can finish writing its transcript.
            if kill_at and (has_exited or time.monotonic() > kill_at):
                self._signal(child, signal.SIGKILL)
            ready = select.select([0, *pipes], [], [], 0 if has_exited else POLL_SECONDS if pipes else 0.002)[0]
            last_reads = (last_reads - 1) * bool(ready) if has_exited else last_reads
            for pipe in ready:
                if pipe == 0:
                    self._read_input()
                elif not (data := os.read(pipe, READ_BYTES)):
                    pipes.remove(pipe)
                elif pipe == stdout:
                    printer.feed(data)
                else:
                    errors = (errors + data)[-ERROR_BYTES:]
        return errors

    def _signal(self, child: "subprocess.Popen[bytes]", number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, number)


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    with open(sys.argv[2], "rb") as plan_file:
        runner = Runner(json.load(plan_file))
    runner.serve()
