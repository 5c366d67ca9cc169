"""Decides the next reply. It keeps no state: it replays the script against the tool results in the request."""

import json
import math
import re
from collections import deque

from orchestrator.scripted_model.conversation import Conversation, Result
from orchestrator.scripted_model.english import CORRECTION, corrected, understand
from orchestrator.scripted_model.reply import Call, Failure, Reply, pieces, words
from orchestrator.scripted_model.script import GRAMMAR, ScriptError, Step
from orchestrator.scripted_model.toolbox import NotOffered, Toolbox

INTRODUCTION = f"This is the scripted model. It follows lines that start, in lower case, with: {', '.join(GRAMMAR)}."
SLOW_PACE = 0.05
# Relayed text comes in a few deltas, so that a long output does not take minutes at a readable pace.
RELAY_DELTAS = 4


def plan(conversation: Conversation) -> Reply:
    reply = Reply()
    if summary := conversation.summary():
        reply.add("text", words(summary))
        return reply
    try:
        reply = _play(conversation)
    except ScriptError as error:
        reply.add("text", words(f"The scripted model cannot follow that: {error}."))
    reply.skip(conversation.said)
    if conversation.max_tokens is not None:
        reply.cap(conversation.max_tokens)
    return reply


def _play(conversation: Conversation) -> Reply:
    toolbox = Toolbox(conversation.tools)
    results = deque(conversation.results)
    reply = Reply()
    closing = words(INTRODUCTION)
    text, earlier = conversation.instruction, conversation.earlier
    for step in corrected(earlier) if text.startswith(CORRECTION) else understand(text, "".join(earlier[-1:])):
        if _perform(step, reply, conversation):
            continue
        outcome = _advance(step, toolbox, results)
        if isinstance(outcome, Call):
            reply.add_call(outcome)
            return reply
        # All before this step went out with its call.
        reply = Reply()
        closing = pieces(outcome.strip() or "Done.", RELAY_DELTAS)
    if not reply.may_be_empty and not any(block.kind == "text" for block in reply.blocks):
        reply.add("text", closing)
    return reply


def _perform(step: Step, reply: Reply, conversation: Conversation) -> bool:
    """Add a step to the reply, unless it needs a tool."""
    match step.verb, *step.arguments:
        case "say", text:
            reply.add("text", words(text))
        case "think", text:
            reply.add("thinking", words(text))
        case "count", last, slowly:
            reply.add("text", [f"{number}\n" for number in range(1, int(last) + 1)])
            reply.slowest_pace = SLOW_PACE if slowly else reply.slowest_pace
        case ("recall",):
            reply.add("text", pieces("\n".join(conversation.earlier) or "Nothing came before.", RELAY_DELTAS))
        case "show", "model":
            reply.add("text", [str(conversation.request.get("model"))])
        case "show", "tools":
            reply.add("text", [" ".join(tool.name for tool in conversation.tools) or "No tool is offered."])
        case "find", prefix:
            found = re.findall(rf"{re.escape(prefix)}[\w-]+", json.dumps(conversation.request, ensure_ascii=False))
            reply.add("text", [" ".join(dict.fromkeys(found)) or "Nothing was found."])
        case "stall", seconds:
            reply.stalls[reply.tokens] = reply.stalls.get(reply.tokens, 0) + float(seconds)
        case "stop", reason:
            reply.reason = reason
        case ("empty",):
            reply.may_be_empty = True
        case "fail", kind, times, wait, lasts:
            reply.failure = Failure(
                kind, _times(times or "always"), float(wait) if wait else None, float(lasts or "inf")
            )
        case "cut", times, late:
            reply.cuts, reply.is_cut_late = _times(times or "1"), bool(late)
        case _:
            return False
    return True


def _times(word: str) -> float:
    return math.inf if word == "always" else int(word)


def _advance(step: Step, toolbox: Toolbox, results: deque[Result]) -> Call | str:
    """Use up this step's results. Gives the call that it needs next, or its output once it is over."""
    searched = False
    while results and results[0].is_search:
        searched = results.popleft().is_search
    try:
        calls = deque(toolbox.calls(step))
    except NotOffered:
        if step.verb == "call" and not searched and (search := toolbox.search(step.arguments[0])):
            return search
        raise
    output = ""
    waiting = False
    while calls:
        call = calls.popleft()
        if not results:
            return call
        text, wait = toolbox.digest(results.popleft().output)
        output = output + text if waiting else text
        waiting = wait is not None
        if wait:
            calls.appendleft(wait)
        elif step.again_on and step.again_on in text:
            calls.appendleft(call)
    return output
