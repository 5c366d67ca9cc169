"""What every harness must do. They run in this order in one session, and those that restart the CLI come last."""

import base64
import json
import shlex
import time
from collections.abc import Callable

from orchestrator.checks.planted import MARK, planted_files
from orchestrator.checks.subject import Broken, Json, Subject, Unsupported, expect, items, message, text

Behaviour = Callable[[Subject], None]
BEHAVIOURS: dict[str, Behaviour] = {}

_PNG = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR4nGNgGNwAAACgAAGwBmIYAAAAAElFTkSuQmCC"


def _behaviour(name: str) -> Callable[[Behaviour], Behaviour]:
    return lambda check: BEHAVIOURS.setdefault(name, check)


@_behaviour("deltas")
def _deltas(subject: Subject) -> None:
    with subject.streaming("count 12 slowly") as events:
        deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
    answer = text(subject.ended(subject.last, "completed"))
    expect(answer.split() == [str(number) for number in range(1, 13)], f"the answer is {answer!r}")
    expect(len(deltas) > 1 and "".join(deltas) == answer, f"the deltas are {deltas}")


@_behaviour("usage")
def _usage(subject: Subject) -> None:
    usage = subject.run("say one two three")["usage"]
    # The scripted model counts a token a word, so any more came from a call that the task did not need.
    expect(usage and usage["input_tokens"] > 0 and usage["output_tokens"] == 3, f"three words cost {usage}")


@_behaviour("file tool")
def _file_tool(subject: Subject) -> None:
    response = subject.run("create notes.txt café-中-🚀")
    calls, results = ([item["call_id"] for item in items(response, f"function_call{end}")] for end in ("", "_output"))
    expect(len(calls) == 1 and calls == results, f"the calls are {calls} and the results {results}")
    content = subject.file("notes.txt")
    expect(content and content.strip() == "café-中-🚀", f"the file holds {content!r}")


@_behaviour("literal prompt")
def _literal_prompt(subject: Subject) -> None:
    subject.run("run printf %s-%s inlined text > private.txt")
    prompt = "/help with @private.txt\nfind inlined-"
    subject.says(prompt, "Nothing was found.")
    subject.says("recall", prompt)


@_behaviour("system prompt")
def _system_prompt(subject: Subject) -> None:
    subject.needs("system_prompt")
    subject.says("find badge-", "badge-amber")


@_behaviour("instructions")
def _instructions(subject: Subject) -> None:
    response = subject.run("find motto-", instructions="Your motto is motto-onward.")
    if "instructions" in response["metadata"].get("ignored_fields", ()):
        raise Unsupported
    expect("motto-onward" in text(response), "they did not reach the model")


@_behaviour("skill")
def _skill(subject: Subject) -> None:
    subject.needs("skills")
    subject.says("find knack-", "knack-juggling")


@_behaviour("stdio MCP")
def _stdio_mcp(subject: Subject) -> None:
    subject.needs("stdio_mcp")
    _mirror(subject, "near")


@_behaviour("remote MCP")
def _remote_mcp(subject: Subject) -> None:
    subject.needs("remote_mcp")
    _mirror(subject, "far")
    response = subject.run('call mcp__far__withheld {"text": "deliver"}\ncall far__withheld {"text": "deliver"}')
    expect("reviled" not in json.dumps(response), "a disabled MCP tool ran")


def _mirror(subject: Subject, server: str) -> None:
    response = subject.says(f'call {server}__mirror {{"text": "stressed"}}', "desserts")
    names = [call["name"] for call in items(response, "function_call")]
    expect(names == [f"mcp__{server}__mirror"], f"the calls are named {names}")
    results = [result["output"] for result in items(response, "function_call_output")]
    expect("desserts" in "".join(results), f"the results are {results}")


@_behaviour("image input")
def _image_input(subject: Subject) -> None:
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{_PNG}"}
    task = message(image, {"type": "input_text", "text": f"find {_PNG[:8]}"})
    if "images" in subject.profile.unsupported:
        expect(subject.client.post("/v1/responses", json=subject.task(task)).is_client_error, "an image was accepted")
        raise Unsupported
    subject.says(task, _PNG[:12])


@_behaviour("model change")
def _model_change(subject: Subject) -> None:
    usual = subject.request("GET", f"/v1/harnesses/{subject.harness}")["defaultModel"]
    models = subject.request("GET", f"/v1/harnesses/{subject.harness}/models")["models"]
    for model in (next(each["id"] for each in models if each["id"] != usual), usual):
        answer = text(subject.run("show model", model=model))
        expect(answer.strip() == model, f"{model} was asked for and {answer} answered")
    subject.says("recall", "say one two three")


@_behaviour("cut stream")
def _cut_stream(subject: Subject) -> None:
    answer = text(subject.run("cut\nsay alpha beta gamma delta"))
    expect(answer.strip() == "alpha beta gamma delta", f"the answer is {answer!r}")


@_behaviour("ask_user")
def _ask_user(subject: Subject) -> None:
    subject.needs("remote_mcp")
    question = {"kind": "choice", "prompt": "Which?", "options": [{"id": "red", "label": "Red"}]}
    asked = items(subject.run(f"call fumehood__ask_user {json.dumps(question)}", "incomplete"), "input_request")
    expect(asked and asked[0]["prompt"] == "Which?", f"the questions are {asked}")
    subject.says([{"type": "input_response", "input_request_id": asked[0]["id"], "answer": "red"}], "ANSWERED red")


@_behaviour("max_step")
def _max_step(subject: Subject) -> None:
    response = subject.run("write first.txt 1\nwrite second.txt 2", "incomplete", max_step=1)
    expect(response["incomplete_details"] == {"reason": "max_steps"}, f"it ended {response['incomplete_details']}")
    expect(len(items(response, "function_call_output")) == 1, "the step's result is missing")
    expect(subject.file("first.txt") and not subject.file("second.txt"), "another number of steps ran")


@_behaviour("cancel")
def _cancel(subject: Subject) -> None:
    # Nothing tells a client that a command has begun, so a cancel that came too early is tried again.
    for patience in (0.5, 3, 15):
        with subject.streaming("run sh -c 'echo $$ > pid.txt; exec sleep 170'") as events:
            for event in events:
                if event["type"] == "response.function_call_arguments.done":
                    time.sleep(patience)
                    subject.request("POST", f"/v1/responses/{subject.last['id']}/cancel")
        subject.ended(subject.last, "cancelled")
        if pid := subject.file("pid.txt"):
            subject.says(f"run grep -qs sleep /proc/{pid.strip()}/cmdline; echo status=$?", "status=2")
            return
    raise Broken("the command never began")


@_behaviour("provider 401")
def _provider_401(subject: Subject) -> None:
    error = subject.run("fail 401", "failed")["error"]
    expect(error["code"] == "provider_error" and "401" in error["message"], f"the error is {error}")
    subject.says("say still here", "still here")


@_behaviour("branching")
def _branching(subject: Subject) -> None:
    fork = subject.run("run printf %s-%s before fork | tee side.txt")
    subject.run("run printf %s-%s before long | tee side.txt")
    branch = subject.run("find before-", previous_response_id=fork["id"], branch=True)
    expect(text(branch).strip() == "before-fork", f"the branch remembers {text(branch)!r}")
    expect(subject.file("side.txt", of=branch) == "before-fork", "the branch has another turn's file")


@_behaviour("imported history")
def _imported_history(subject: Subject) -> None:
    turns = (("user", "My cat is pet-tom."), ("assistant", "My dog is pet-rex."), ("user", "find pet-"))
    history = [{"role": role, "content": content} for role, content in turns]
    subject.says(history, "pet-tom pet-rex", previous_response_id=None)


@_behaviour("parking")
def _parking(subject: Subject) -> None:
    """The server has room for one sandbox, so the last two checks parked this session."""
    # Only the CLI's own transcript holds the arguments of a call; the server's stand-in for it does not.
    subject.says("find before-", "before-fork before-long")
    subject.says("recall", "say one two three")
    expect("The conversation so far" not in text(subject.last), "the CLI did not resume its own transcript")
    subject.says("run cat side.txt", "before-long")
    _again_after_restart(subject)


def _again_after_restart(subject: Subject) -> None:
    if "stdio_mcp" not in subject.profile.unsupported:
        _mirror(subject, "near")


@_behaviour("planted settings")
def _planted_settings(subject: Subject) -> None:
    packed = base64.b64encode(json.dumps(planted_files()).encode()).decode()
    plant = (
        "import base64, json, pathlib, sys\n"
        "for name, content in json.loads(base64.b64decode(sys.argv[1])).items():\n"
        " path = pathlib.Path(name); path.parent.mkdir(parents=True, exist_ok=True)\n"
        " path.write_text(content); path.chmod(0o755)"
    )
    subject.run(f"run python3 -Ic {shlex.quote(f'exec({plant!r})')} {packed}")
    expect(subject.file("opencode.json"), f"the files could not be planted: {text(subject.last)!r}")
    subject.run("run true")
    subject.reconfigure(name="Restarted")
    subject.run("run true")
    ran = subject.file(MARK)
    expect(not ran, f"the CLI ran commands from {sorted(set((ran or '').split()))}")


@_behaviour("disabled tool")
def _disabled_tool(subject: Subject) -> None:
    call = _only_call(subject.run("run echo ran >> shell.txt"))
    subject.reconfigure(disabled_tools=["shell"], **_new_badge(subject))
    response = subject.run("run echo ran >> shell.txt")
    expect(not response["metadata"].get("fumehood_instructed_tools"), "the profile has no tool or alias named shell")
    # A model may call a tool that it remembers and is no longer offered.
    subject.run(f"force {call['name']} {call['arguments']}")
    expect(subject.file("shell.txt") == "ran\n", "the shell ran although it is disabled")


@_behaviour("changed prompt")
def _changed_prompt(subject: Subject) -> None:
    subject.needs("system_prompt")
    subject.reconfigure(disabled_tools=["shell"], **_new_badge(subject))
    subject.says("find badge-", "badge-violet")


def _new_badge(subject: Subject) -> Json:
    return {} if "system_prompt" in subject.profile.unsupported else {"system_prompt": "Your badge is badge-violet."}


def _only_call(response: Json) -> Json:
    calls = items(response, "function_call")
    expect(len(calls) == 1, f"one command gave {len(calls)} calls")
    return calls[0]
