"""What a request says, whatever its wire: the latest instruction, the tool results since, and the tools on offer."""

import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.scripted_model import summaries

Json = dict[str, Any]

# The server's context quotes earlier turns, which may quote its closing tag, so it runs to the last one.
# The CLIs' own blocks start a line, and their tags are told from HTML by a hyphen or an underscore.
WRAPPED = re.compile(
    r"(?P<context><fumehood-context>(?:.*</fumehood-context>|.*))"
    r"|^<(?P<tag>[a-z]+[-_][a-z_-]+|reminder|skill)(?: [^>\n]{0,200})?>(?P<inner>.*?)(?:</(?P=tag)>|\Z)",
    re.DOTALL | re.MULTILINE,
)
_BOUNDARY = "\0\0"
PROMPT_TAGS = ("user_input", "user_query")
# With these a CLI keeps the text of a cut reply and asks only for the rest.
CONTINUATIONS = (
    "The connection dropped mid-response.",
    "[System: The previous response was cut off",
    "Output token limit hit",
    "[System: Your previous response was truncated",
    "<system-reminder>\nOutput token limit hit",
    "Your previous response was cut off",
    "Please continue from where you left off.",
    "<system-reminder>\nYour response above was cut off",
)
CLI_NOTICES = (
    *CONTINUATIONS,
    "[System: You",
    "[The model provider refused this",
    "[Request interrupted by user",
    "[Image: source:",
    "Attached media from tool result:",
    "Attached image(s) from tool result:",
    "(attached media from previous tool call)",
    "Image file at path /",
    "Your response above was cut off",
    "Continue from where you left off",
    "Base directory for this skill:",
    "# AGENTS.md instructions",
    "This is the Gemini CLI.",
    "This is the Qwen Code.",
    "System: Please continue.",
    "What did we do so far?",
    "Continue if you have next steps",
    "The previous request exceeded the provider's size limit",
)


@dataclass(frozen=True)
class Tool:
    name: str
    schema: Json = field(default_factory=dict)
    namespace: str | None = None
    # "function" takes JSON, "custom" takes free text, and "tool_search" loads more tools.
    kind: str = "function"

    @property
    def parameters(self) -> Json:
        return self.schema.get("properties") or {}


@dataclass(frozen=True)
class Result:
    output: str
    is_search: bool = False


@dataclass
class Conversation:
    max_tokens: int | None = None
    # Whatever tells this caller's conversation from another with the same words.
    session: str = ""
    tools: list[Tool] = field(default_factory=list)
    instruction: str = ""
    results: list[Result] = field(default_factory=list)
    # The user's texts and the server's context blocks before the instruction, oldest first.
    earlier: list[str] = field(default_factory=list)
    request: Json = field(default_factory=dict)
    # The start of this reply, which the CLI already has.
    said: str = ""
    # The form of the summary that the CLI asks for, in place of a reply.
    summary_form: summaries.Form | None = None
    # Whether the instruction came from a summary. Some CLIs then repeat it, which does not start it again.
    is_resumed: bool = False
    # The checksum of a result that the summary has counted, and that may come once more.
    summarised_output: int | None = None

    def hear(self, text: str) -> None:
        """Take the next piece of user-role text, which may be the user's, the server's or the CLI's."""
        if form := summaries.form_asked_for(text):
            self.summary_form = form
            return
        if self.resume(text):
            return
        # Some CLIs join a prompt that got no answer to the next one, with only the server's context between them.
        unanswered, _, text = WRAPPED.sub(self._unwrap, text).rpartition(_BOUNDARY)
        if unanswered.strip():
            self.earlier.insert(-1, unanswered.replace(_BOUNDARY, "").strip())
        text = text.strip().removeprefix("\ufeff")
        if self.is_resumed and text == self.instruction:
            self.is_resumed = False
        elif text and not text.startswith(CLI_NOTICES):
            self._begin(text)

    def resume(self, text: str) -> bool:
        """Take the place that a summary in this text gives, if there is one."""
        places = [place for part in text.split(summaries.TURN_START) if (place := summaries.place_in(part))]
        for place in places:
            if place.instruction:
                self._begin(place.instruction)
                self.is_resumed = True
            self.results += [Result("")] * place.results
            self.summarised_output = place.last_output
        return bool(places)

    def take(self, result: Result) -> None:
        if (
            self.results
            and self.summarised_output is not None
            and summaries.checksum(result.output) == self.summarised_output
        ):
            self.results.pop()
        self.results.append(result)
        self.summarised_output = None

    def summary(self) -> str | None:
        """The answer to a request for a summary."""
        if not self.summary_form:
            return None
        history = self if self.instruction or self.results else Conversation()
        for role, text in summaries.quoted_messages(self.request) if history is not self else ():
            if role == "result":
                history.results.append(Result(""))
            elif role == "user":
                history.hear(text)
            else:
                history.resume(text)
        return summaries.write(history.instruction, [result.output for result in history.results], self.summary_form)

    def _unwrap(self, block: re.Match[str]) -> str:
        if block["context"]:
            self._begin("")
            self.earlier.append(block["context"])
            return _BOUNDARY
        if block["tag"] in PROMPT_TAGS:
            return WRAPPED.sub(self._unwrap, block["inner"])
        return ""

    def _begin(self, instruction: str) -> None:
        if self.instruction:
            self.earlier.append(self.instruction)
        self.instruction = instruction
        self.results = []
        self.summary_form, self.is_resumed = None, False


def texts(content: str | list[Json] | None) -> list[str]:
    """The texts of a content field, which every provider lets be a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]
