"""Nothing that the model saw or began is lost unsaid. Each has a session of its own."""

import json
import re
import shlex
from collections.abc import Callable

from orchestrator.checks.echo_server import PNG, SAMPLES, WAV
from orchestrator.checks.subject import Json, Subject, expect, items, text
from orchestrator.settings.bases import Profile
from sandbox_agent import layout

# Over 1 MiB. Qwen Code drops a delta that repeats, and Gemini CLI takes repeats outside a code block for a loop.
LONG_ANSWER = "say ``` " + " ".join(f"{number}{{bytes:55000}}" for number in range(20))
_SMALL_MODEL = "scripted-small"
_NEW_CONVERSATION = "fumehood_new_conversation"
_LEFT_OUT = "fumehood_turns_left_out"


def delegation(profile: Profile, job: str, *, background: bool = True) -> str | None:
    """The script's line that gives a subagent this job, if the CLI has any."""
    task = {"description": "job", "prompt": job}
    copilot = {"name": "job", "agent_type": "general-purpose", "mode": "background" if background else "sync"}
    codex = {"task_name": "job", "message": job, "fork_turns": "none"}
    arguments = {
        "Agent": task | {"run_in_background": background},
        "agent": task | {"run_in_background": background, "subagent_type": "general-purpose"},
        "task": task | copilot | {"background": background, "subagent_type": "general"},
        "spawn_agent": codex if profile.adapter == "codex" else {"systemPrompt": "Work.", "task": job},
        "invoke_agent": {"agent_name": "generalist", "prompt": job},
        "delegate_task": {"goal": job},
    }
    return next((f"call {tool} {json.dumps(arguments[tool])}" for tool in profile.tools if tool in arguments), None)


def subagent(subject: Subject) -> None:
    job = "run sh -c 'sleep 1; echo late > late.txt'"
    if call := delegation(subject.profile, job):
        with subject.new_session():
            done = subject.run(f"{call}\nsay Delegated.")
            if "Background subagents require" in json.dumps(items(done, "function_call_output")):  # They are off.
                subject.run(f"{delegation(subject.profile, job, background=False)}\nsay Delegated.")
            expect(subject.file("late.txt"), "the turn completed before its subagent had written its file")


def mcp_results(subject: Subject) -> None:
    features = {"far": "remote_mcp", "near": "stdio_mcp"}
    servers = [server for server, feature in features.items() if feature not in subject.profile.unsupported]
    calls = [(server, kind) for server in servers for kind in SAMPLES]
    script = [f'call {server}__sample {{"kind": "{kind}"}}' for server, kind in calls]
    with subject.new_session():
        response = subject.run("\n".join([*script, "find seen-", f"find {PNG[:8]}", f"find {WAV[:8]}"]))
    seen, outputs = text(response), [result["output"] for result in items(response, "function_call_output")]
    expect(len(outputs) == len(calls) and ("seen-fault" in seen or not calls), f"the model saw {seen!r} of {outputs}")
    for (server, kind), output in zip(calls, outputs, strict=True):
        sample = json.dumps(SAMPLES[kind])
        wanted = [word for word in re.findall(r"seen-\w+", sample) if word in seen]
        wanted += [kind for data in (PNG, WAV) if data in sample and data[:12] in seen]
        wanted += ["error|fail"] if kind == "error" else []
        for pattern in wanted:
            expect(re.search(pattern, output, re.IGNORECASE), f"{server}'s {kind} result is shown as {output!r}")


def long_history(subject: Subject) -> None:
    history = [
        {"role": role, "content": f"mark-{role}{number} " + "lorem ipsum " * 400}
        for number in range(30)
        for role in ("user", "assistant")
    ]
    task = {"role": "user", "content": f"{LONG_ANSWER}\nfind mark-"}
    with subject.new_session():
        first = subject.run([*history, task], model=_SMALL_MODEL)
    heard = re.findall(r"mark-user(\d+)", text(first))
    left_out = first["metadata"].get(_LEFT_OUT, 0)
    expect(0 < left_out < 30, f"{left_out} of 30 imported turns are said to be left out")
    expect(heard[left_out - 30 :] == [str(n) for n in range(left_out, 30)], f"the model heard the turns {heard}")
    # That one answer is more than any room, and the marks are at its end.
    branch = subject.says(
        "find mark-", "mark-user29", model=_SMALL_MODEL, previous_response_id=first["id"], branch=True
    )
    expect(branch["metadata"].get(_LEFT_OUT) == 31, f"the branch's metadata is {branch['metadata']}")
    reply = subject.client.post("/v1/responses", json=subject.task("lorem ipsum " * 40_000, model=_SMALL_MODEL))
    expect(reply.status_code == 400 and "context_window" in reply.text, "a prompt past the window was not refused")


def lost_transcript(subject: Subject) -> None:
    profile = subject.profile
    # A new instruction file makes the server start the CLI again.
    harm = shlex.join(["rm", "-rf", *(f"{layout.HOME}/{path}" for path in profile.saved)])
    restart = f"echo Be brief. | install -D /dev/stdin {shlex.quote(profile.instruction_paths[0])}"
    with subject.new_session():
        subject.run("say mark-early", fumehood_check=f"{harm}; {restart}")
        after = subject.says("find mark-", "mark-early")
    expect(after["metadata"].get(_NEW_CONVERSATION) == "transcript_lost", f"the metadata is {after['metadata']}")


def refused_item(subject: Subject) -> None:
    """The scripted model refuses every request that holds the word `always-refused`."""
    with subject.new_session():
        subject.run("run printf %s-%s tool history | tee kept.txt\nsay mark-early")
        _refused(subject, "fail 400")
        poisoned = _refused(subject, "find tool-h\nrun printf %s-%s always refused")
        expect("tool-history" in text(poisoned), "one passing refusal cost the session its tool history")
        after = subject.says("find mark-", "mark-early")
        told = after["metadata"].get(_NEW_CONVERSATION) == "request_refused"
        expect(told, f"the client was not told of the new conversation: {after['metadata']}")
        bad_prompt = _refused(subject, "say always-refused")
        subject.says("find mark-", "mark-early", previous_response_id=bad_prompt["id"], branch=True)
        after = subject.says("read kept.txt\nfind mark-", "mark-early")  # The branch has parked it.
        expect("tool-history" in json.dumps(after["output"]), "the workspace was not kept")


def _refused(subject: Subject, prompt: str) -> Json:
    response = subject.run(prompt, "failed")
    expect(response["error"]["detail"] == {"reason": "request_refused"}, f"the error is {response['error']}")
    return response


BEHAVIOURS: dict[str, Callable[[Subject], None]] = {
    "subagent": subagent,
    "MCP results": mcp_results,
    "long history": long_history,
    "lost transcript": lost_transcript,
    "refused item": refused_item,
}
