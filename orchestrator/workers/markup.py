"""The worker that turns Markdown and code into trees of plain nodes. `api/rendering.py` runs it."""

import json
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, TypeVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import lexers
from pygments.lexer import Lexer
from pygments.token import Comment, Generic, Keyword, Literal, Name, Number, Operator
from pygments.util import ClassNotFound

from orchestrator.workers.serving import serve

T = TypeVar("T")
Element = dict[str, Any]
Nodes = list[Element | str]

MAX_DEPTH = 60
# A reference can repeat a long address at every link, and a table's short rows are filled up.
BYTES_PER_CHARACTER, FREE_BYTES, NODE_BYTES = 32, 4096, 32
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": MAX_DEPTH}).enable(["table", "strikethrough"])
# The first that holds a token names its colour.
_KINDS = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword.Constant, "constant"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Number, "constant"),
    (Literal.Scalar, ""),
    (Literal, "string"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
    (Name.Tag, "name"),
    (Name.Builtin, "constant"),
    (Name.Attribute, "constant"),
    (Generic.Heading, "name"),
    (Generic.Subheading, "name"),
    (Generic.Inserted, "inserted"),
    (Generic.Deleted, "deleted"),
)


class _GivenUp(BaseException):
    """No library catches it by mistake."""


class _Tree:
    """Of one Markdown text."""

    def __init__(self, text: str) -> None:
        self.code: list[Element] = []
        self._room = FREE_BYTES + BYTES_PER_CHARACTER * len(text)
        self.nodes = self._nodes(_PARSER.parse(text))

    def _nodes(self, tokens: Sequence[Token]) -> Nodes:
        opened: list[Nodes] = [[]]
        for token in tokens:
            # The parser drops whatever lies deeper, and a reader must miss nothing.
            if max(token.level + 1, len(opened)) >= MAX_DEPTH:
                raise _GivenUp
            if token.hidden:  # The paragraph in an item of a tight list.
                continue
            if token.nesting < 0:
                opened.pop()
            elif token.nesting > 0:
                opened.append([])
                opened[-2].append(self._element(token, opened[-1]))
            else:
                opened[-1] += self._leaves(token)
        return opened[0]

    def _leaves(self, token: Token) -> Nodes:
        match token.type:
            case "inline":
                return self._nodes(token.children or ())
            case "softbreak":
                return ["\n"]
            case "image":
                return [self._element(token, self._nodes(token.children or ()))]
            case "fence" | "code_block":
                block = self._element(token, [token.content.removesuffix("\n")]) | {"tag": "pre"}
                if words := token.info.split():
                    block["language"] = words[0]
                    self.code.append(block)
                return [block]
        content: Nodes = [token.content] if token.content else []
        return [self._element(token, content)] if token.tag else content

    def _element(self, token: Token, children: Nodes) -> Element:
        facts = {"href" if name == "src" else name: value for name, value in token.attrs.items() if name != "alt"}
        if style := facts.pop("style", None):
            facts["align"] = str(style).removeprefix("text-align:")
        self._room -= NODE_BYTES + sum(len(str(value)) for value in facts.values())
        if self._room < 0:
            raise _GivenUp
        return {"tag": token.tag, **facts, "children": children}


def coloured(text: str, language: str = "", filename: str = "") -> Nodes:
    """Their texts add up to `text`. Some lexers leave characters out, and then there are no colours."""
    if not (lexer := _lexer(language, filename.rpartition("/")[2])):
        return [text]
    tokens = [(_kind(token), part) for _, token, part in lexer.get_tokens_unprocessed(text + "\n") if part]
    if "".join(part for _, part in tokens) != text + "\n":
        return [text]
    tokens[-1] = tokens[-1][0], tokens[-1][1][:-1]
    runs = ((kind, "".join(part for _, part in run)) for kind, run in groupby(tokens, lambda token: token[0]))
    return [{"tag": "span", "kind": kind, "children": [run]} if kind else run for kind, run in runs if run]


@lru_cache(256)
def _lexer(language: str, filename: str) -> Lexer | None:
    try:
        return lexers.get_lexer_by_name(language) if language else lexers.get_lexer_for_filename(filename)
    except ClassNotFound:
        return _lexer("", f"a.{language}") if language else None


@lru_cache(256)
def _kind(token: Any) -> str:
    return next((kind for family, kind in _KINDS if token in family), "")


def _give_up(*_: object) -> None:
    raise _GivenUp


def _within(deadline: float, work: Callable[[], T]) -> T | None:
    """With half of the CPU time that is left, so that a costly text does not spoil those after it."""
    if (seconds := (deadline - time.process_time()) / 2) < 0.01:
        return None
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            return work()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except (_GivenUp, Exception):  # Hundreds of lexers meet any text here, and the caller has it to show as it is.
        return None


def _rendered(texts: list[Element], deadline: float) -> Iterator[Nodes | None]:
    # All structure comes first, since it matters more than colours.
    trees = [None if "filename" in each else _within(deadline, partial(_Tree, each["text"])) for each in texts]
    for each, tree in zip(texts, trees, strict=True):
        if "filename" in each:
            yield _within(deadline, partial(coloured, each["text"], filename=each["filename"]))
            continue
        for block in tree.code if tree else ():
            [code] = block["children"]
            block["children"] = _within(deadline, partial(coloured, code, block["language"])) or [code]
        yield tree.nodes if tree else None


def render(job: bytes) -> bytes:
    asked = json.loads(job)
    data = [{"nodes": nodes} for nodes in _rendered(asked["texts"], time.process_time() + asked["seconds"])]
    return json.dumps({"object": "list", "data": data}, separators=(",", ":")).encode()


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, _give_up)
    serve(render)
