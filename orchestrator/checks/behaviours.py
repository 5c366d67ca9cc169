"""What every harness must do. They share one session, in an order that starts the CLI as seldom as possible."""

import json
import time
from collections.abc import Callable

from orchestrator.checks import (
    approvals,
    bad_days,
    instructions,
    long_sessions,
    machine,
    outcomes,
    planted,
    results,
    steering,
)
from orchestrator.checks.subject import Broken, Json, Subject, Unsupported, expect, items, message, text

Behaviour = Callable[[Subject], None]
BEHAVIOURS: dict[str, Behaviour] = {}

_APPEND = "run echo ran >> shell.txt"
_PNG = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR4nGNgGNwAAACgAAGwBmIYAAAAAElFTkSuQmCC"


def _behaviour(name: str) -> Callable[[Behaviour], Behaviour]:
    return lambda check: BEHAVIOURS.setdefault(name, check)


@_behaviour("imported history")
def _imported_history(subject: Subject) -> None:
    turns = (("user", "My cat is pet-tom."), ("assistant", "My dog is pet-rex."), ("user", "find pet-"))
    subject.says([{"role": role, "content": content} for role, content in turns], "pet-tom pet-rex")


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


@_behaviour("shell")
def _shell(subject: Subject) -> None:
    calls = items(subject.run(_APPEND), "function_call")
    expect(len(calls) == 1 and subject.file("shell.txt") == "ran\n", f"the calls are {calls}")
    subject.shell_call = calls[0]
    results = items(subject.run("run printf %s-%s seen once"), "function_call_output")
    expect("seen-once" in json.dumps(results), f"the results are {results}")


@_behaviour("literal prompt")
def _literal_prompt(subject: Subject) -> None:
    prompt = "/help with @notes.txt\nsay heard"
    subject.says(prompt, "heard")
    subject.says("recall", prompt)


@_behaviour("plain mentions")
def _plain_mentions(subject: Subject) -> None:
    if "plain_mentions" in subject.profile.unsupported:
        raise Unsupported
    subject.run("run printf %s-%s inlined text > private.txt")
    inlined = "inlined-text" in text(subject.run("See @private.txt\nfind inlined-"))
    expect(not inlined, "the CLI sent the file to the model")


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
    response = subject.run('call far__withheld {"text": "deliver"}')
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
    # Some CLIs retry only if they have shown no text yet, so this one is given time to show it.
    answer = text(subject.run("cut\nsay alpha beta\nstall 0.5\nsay gamma delta"))
    expect("".join(answer.split()) == "alphabetagammadelta", f"the answer is {answer!r}")
    # The first message is finished when the cut comes. The second is the model's own repeat, and has to stay.
    response = subject.run("cut late\ncount 2 slowly\nstall 0.5\nrun true\ncount 2")
    answer, calls = text(response), len(items(response, "function_call"))
    expect(answer.split() == ["1", "2"] * 2, f"after a cut in a tool call, the answer is {answer!r}")
    expect(calls == 1, f"a tool call that was cut once is shown {calls} times")


@_behaviour("refused call")
def _refused_call(subject: Subject) -> None:
    _shown_as_refused(subject.run('force conjure {"what": "rabbit"}'), "conjure")


def _shown_as_refused(response: Json, tool: str) -> None:
    calls, results = items(response, "function_call"), items(response, "function_call_output")
    expect(len(calls) == len(results) == 1 and results[0]["output"], f"a call of {tool} is shown as {calls + results}")


_behaviour("approvals")(approvals.held_and_denied)
_behaviour("tidy home")(machine.tidy_home)
_behaviour("build tools")(machine.build_tools)
_behaviour("removal")(machine.removal)
_behaviour("git")(machine.git)
_behaviour("installing")(machine.installing)
_behaviour("lock files")(machine.lock_files)
_behaviour("local servers")(machine.local_servers)
_behaviour("PDF pages")(machine.pdf_pages)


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


_behaviour("steering")(steering.joined_or_returned)


@_behaviour("typed answer")
def _typed_answer(subject: Subject) -> None:
    wanted = {"format": {"type": "json_schema", "schema": {"required": ["told-schema"]}}}
    answer = '{"told\\u002dschema": 1}'  # Escaped, so that `find` sees the word only in the schema.
    done = subject.run(f"find told-\ncorrected say {answer}", text=wanted)
    expect(text(done) == answer, f"the answer is {text(done)!r}")
    drafts = [item["summary"][0]["text"].strip() for item in done["output"] if item.get("fumehood_draft")]
    expect(drafts[:1] == ["told-schema"], f"the schema did not reach the model, which said {drafts}")


_behaviour("attached rules")(instructions.attached_file)
_behaviour("written rules")(instructions.written)
_behaviour("planted settings")(planted.in_workspace)


@_behaviour("branching")
def _branching(subject: Subject) -> None:
    fork = subject.run("run printf %s-%s before fork | tee side.txt\nsay signpost-one")
    subject.run("run printf %s-%s before long | tee side.txt; touch /tmp/same-container\nsay signpost-two")
    instructions.write_before_parking(subject)
    branch = subject.run("find signpost-", previous_response_id=fork["id"], branch=True)
    expect(text(branch).strip() == "signpost-one", f"the branch remembers {text(branch)!r}")
    expect(subject.file("side.txt", of=branch) == "before-fork", "the branch has another turn's file")
    machine.still_installed(subject, previous_response_id=branch["id"])


@_behaviour("parking")
def _parking(subject: Subject) -> None:
    """The server has room for one sandbox, so the branch parked this session."""
    # These words are only in tool results, which the server's stand-in for a CLI's own transcript lacks.
    subject.says("find before-", "before-fork before-long")
    subject.says("run test -e /tmp/same-container || cat side.txt", "before-long")
    for feature, server in (("stdio_mcp", "near"), ("remote_mcp", "far")):
        if feature not in subject.profile.unsupported:
            _mirror(subject, server)


_behaviour("restored rules")(instructions.restored)
_behaviour("restored settings")(planted.nothing_ran)


BEHAVIOURS |= bad_days.BEHAVIOURS
_behaviour("kept home")(machine.kept_home)
_behaviour("repository")(outcomes.repository)
_behaviour("saved folder")(outcomes.saved_folder)
BEHAVIOURS |= results.BEHAVIOURS | long_sessions.BEHAVIOURS
_behaviour("environment")(machine.environment)
_behaviour("ignored rules")(instructions.ignored)
_behaviour("planted home")(planted.in_home)


@_behaviour("disabled tool")
def _disabled_tool(subject: Subject) -> None:
    prompt = "" if "system_prompt" in subject.profile.unsupported else "Your badge is badge-violet."
    subject.reconfigure(disabled_tools=["shell"], system_prompt=prompt)
    response = subject.run(_APPEND)
    expect(not response["metadata"].get("fumehood_instructed_tools"), "the profile has no tool or alias named shell")
    expect(subject.shell_call, "the shell did not work even when it was enabled")
    # A model may call a tool that it remembers and is no longer offered.
    response = subject.run(f"force {subject.shell_call['name']} {subject.shell_call['arguments']}")
    expect(subject.file("shell.txt") == "ran\n", "the shell ran although it is disabled")
    _shown_as_refused(response, "the shell")


_behaviour("planted, no shell")(planted.without_shell)


@_behaviour("changed prompt")
def _changed_prompt(subject: Subject) -> None:
    subject.needs("system_prompt")
    subject.says("find badge-", "badge-violet")
