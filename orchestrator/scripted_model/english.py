"""The plain-English requests that the model understands: the conformance suite's, and the server's own prompts."""

import json
import re

from orchestrator.scripted_model.script import Step, parse
from sandbox_agent import layout

ANSWER = "The user answered:"
CORRECTION = "Your answer was refused:"
RESUME = "Continue the task that was cut off."
# The suite judges streaming only on a task that lasts over half a second.
SHORT_STALL = "0.6"
LONGEST_REQUEST = 2000


def understand(text: str, context: str) -> list[Step]:
    """The steps for a prompt in either language, or none. `context` is searched only for an attached file's path."""
    if text.startswith(RESUME):
        note = text.removeprefix(RESUME).strip()
        unlabelled = note.partition(": ")[2]
        return _steps(note, context) or _steps(unlabelled, context) or [_say("Continuing the task.")]
    if text.startswith(ANSWER) and layout.SECRETS not in text:
        return [_say(f"ANSWERED {text.removeprefix(ANSWER).strip()}")]
    return _steps(text, context) or ([_say("RECEIVED")] if layout.SECRETS in text else [])


def corrected(earlier: list[str]) -> list[Step]:
    """What the last prompt gives for when its answer is refused, or else its words again."""
    prompt = next((text for text in reversed(earlier) if not text.startswith((CORRECTION, "<fumehood-context>"))), "")
    given = parse("\n".join(re.findall(r"^\s*corrected +(.*)", prompt, re.MULTILINE)))
    return given or [step for step in parse(prompt) if step.verb == "say"]


def _steps(text: str, context: str) -> list[Step]:
    return parse(text) or _request(text[:LONGEST_REQUEST], context)


def _request(text: str, context: str) -> list[Step]:
    if match := re.match(r"(Wait five seconds, then r|R)eply with exactly:? (.+?)(?:\.(?: |$)|$)", text, re.MULTILINE):
        return [Step("stall", (SHORT_STALL if match[1] == "R" else "5",)), _say(match[2])]
    if match := re.match(r"Count (slowly )?(?:from 1 )?to (\d+)", text):
        return parse(f"count {match[2]} {match[1] or ''}")
    if re.match(r"Reply with .*token.* file", text):
        paths = re.findall(r"(?<![\w./-])[\w./-]*token\.txt", context)
        return [Step("read", (max(paths, key=len, default="token.txt"),))]
    if match := re.match(r"Call the tool (\S+) (.*)", text, re.DOTALL):
        return _tool_request(match[1], match[2])
    if match := re.match(r"Run [^`]*`+([^`]+)`", text) or re.match(r"Run [^:]*(?:command|line)[^:]*:\s*(.+)", text):
        return [Step("run", (match[1].strip(),))]
    files = re.findall(
        r"(?:^|\. )(?:Create|Replace) (?:a file named )?(\S+) (?:containing|with)(?: exactly)?:? (.+?)(?=\.(?: |$)|$)",
        text,
    )
    return [Step("write", file) for file in files]


def _tool_request(tool: str, rest: str) -> list[Step]:
    if match := re.match(r"with the text (\S+)", rest):
        return [Step("call", (tool, json.dumps({"text": match[1]})))]
    if match := re.match(r'with the argument "(\w+)" set to ([\w-]+)', rest):
        return [Step("call", (tool, json.dumps({match[1]: match[2]})), again_on=f"{tool} again"), _say("DONE")]
    if match := re.search(r'kind "(\w+)".*? prompt "([^"]+)"(.*)', rest):
        question: dict[str, object] = {"kind": match[1], "prompt": match[2]}
        if options := re.findall(r'"(\w+)"', match[3]):
            question["options"] = [{"id": option, "label": option.capitalize()} for option in options]
        return [Step("call", (tool, json.dumps(question)))]
    return []


def _say(text: str) -> Step:
    return Step("say", (text,))
