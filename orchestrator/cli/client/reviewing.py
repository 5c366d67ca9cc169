"""Showing a request for approval to a person, and taking their answer."""

import os
import re
import select
import shutil
import sys
from contextlib import suppress

import httpx

from orchestrator.cli.client.connection import Api, Json, Refused, v1
from orchestrator.cli.terminal import complain
from orchestrator.cli.times import in_utc

LOOK_SECONDS = 2
MARGIN = "  | "
# They count as printable, and show nothing: fillers, the blank braille cell and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_NO = re.compile(r"no?\b[\s,.:;-]*(.*)", re.IGNORECASE)


def visible(line: str) -> str:
    """With nothing that hides, moves or reorders text, or pushes it out of sight."""
    line = "".join(each if each.isprintable() and not _BLANK.match(each) else _code(each) for each in line)
    return re.sub(" {33,}", lambda run: f"<{len(run[0])} spaces>", line)


def described(request: Json) -> str:
    """Each line of the agent's text has our margin, on the screen too, so that none can pass for ours."""
    columns, rows = shutil.get_terminal_size()
    lines = []
    for part in re.split(r"(\n(?:[ \t\r]*\n){3,})", request["preview"]):
        is_gap = part.isspace() and part.count("\n") > 3
        for line in [f"<{part.count(chr(10)) - 1} blank lines>"] if is_gap else map(visible, part.split("\n")):
            width = max(8, (columns - len(MARGIN) - 1) // (1 if line.isascii() else 2))  # Some characters are wide.
            lines += [(MARGIN if at == 0 else "  + ") + line[at : at + width] for at in range(0, len(line) or 1, width)]
    if len(lines) > rows - 6:
        lines.append(f"That is {len(lines)} lines, more than a screen: read it from the start.")
    head = f"{request['id']}: {request['kind']} {request['target'][:200]} ({request['rule']})"
    return "\n".join([visible(head), *lines])


def outcome(request: Json) -> str:
    by = request["decided_by"]
    who = f" by {by['user'] or by['key']}" if by else ""
    why = f": {request['reason']}" if request["reason"] else "."
    return visible(f"{(request['decision'] or 'expired').capitalize()}{who}{why}")


def decide(api: Api, request: Json, decision: str, reason: str | None) -> Json:
    body = {"decision": decision, "request_hash": request["request_hash"], "reason": reason}
    return api.call("POST", v1("approvals", request["id"], "decision"), json=body)


def has_a_person() -> bool:
    """A job in the background would be stopped by reading its terminal."""
    with suppress(OSError):
        return sys.stdin.isatty() and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def attend(api: Api, request: Json) -> None:
    """For a task that is being watched. Its stream waits meanwhile, so the agent cannot print over the question."""
    complain(f"Approval needed, {described(request)}")
    if _is_pending(api, request) and (request["other_person"] or not (has_a_person() and _prompt(api, request))):
        who = "Another person has to approve it" if request["other_person"] else "Waiting for a decision"
        complain(f"{who}, by {in_utc(request['expires_at'])}: fumehood approvals approve {visible(request['id'])}")
        complain(f"To refuse: fumehood approvals deny {visible(request['id'])} --reason TEXT")


def _prompt(api: Api, request: Json) -> bool:
    """Whether it has been decided, here or elsewhere."""
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed ahead is no answer to this.
    while True:
        print("Approve? [y, or n and a reason for the agent]: ", end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], LOOK_SECONDS)[0]:
            if not _is_pending(api, request):
                complain("")
                return True
        if not (typed := os.read(sys.stdin.fileno(), 4096).decode(errors="replace")):
            complain("")
            return False
        if typed.strip().lower() in ("y", "yes"):
            answer = "approve", ""
        elif no := _NO.match(typed.strip()):
            answer = "deny", no[1]
        else:
            continue
        try:
            decide(api, request, *answer)
        except httpx.TransportError:
            complain("The server did not answer. Try again.")
        except Refused as refusal:
            complain(str(refusal))
            if refusal.status in (401, 403, 404, 409, 410):
                return refusal.status not in (401, 403)
        else:
            return True


def _is_pending(api: Api, request: Json) -> bool:
    """It may well be, if the server is restarting."""
    try:
        return bool(api.call("GET", v1("approvals", request["id"]), timeout=LOOK_SECONDS)["state"] == "pending")
    except httpx.TransportError:
        return True
    except Refused as refusal:
        return refusal.status >= 500 or refusal.status == 429


def _code(character: str) -> str:
    return "<tab>" if character == "\t" else f"<U+{ord(character):04X}>"
