"""Whether a shell command may be one that a pattern names. It errs towards yes, and is no parser. No I/O."""

import re
from collections.abc import Callable, Iterator
from fnmatch import translate

from orchestrator.protocol import parsing

_COMMAND_KEYS = ("command", "commands", "cmd", "code")
_TYPED_KEYS = ("chars", "data")  # Input to a process that is already running.
_NOT_COMMANDS = ("description", "justification")
_SEPARATORS = re.compile(r"[\s;&|(){}<>,=]+")
_SHORT_FLAGS = re.compile(r"-[a-z]+")
_START = r"(?:^|[;&|]|\$\(|\b(?:then|do|else|sudo|env|exec|xargs|sh -l?c) )[ \t]{0,40}"
# The program's name comes from an expansion, or text is run as commands.
_COMPUTED = re.compile(
    rf"{_START}(?:\$[\w{{(]|`[^`\n]|eval\s)|\$\{{?ifs|\|\s{{0,40}}(?:sudo )?(?:[\w/]{{0,40}}/)?(?:ba|da|z)?sh\b(?!\.)",
    re.MULTILINE,
)
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`)"""
# A quote that is never closed takes the rest, so that the search stays linear.
_LITERAL_OR_COMMENT = re.compile(rf"""({_STRING})|//[^\n]*+|(["'`].*)""", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)


def wildcards(pattern: str) -> Callable[[str], object]:
    """Whether a text matches. Only `*` is special."""
    return re.compile(translate(re.sub(r"([\[?])", r"[\1]", pattern))).match


def _plain(command: str) -> str:
    return re.sub(r"""\\\n|["'\\]""", "", command).casefold()


def _words(plain: str) -> list[str]:
    return [word for word in _SEPARATORS.split(plain.replace("`", " $ ")) if word]


class Commands:
    """What one call gives a shell."""

    def __init__(self, texts: list[str], doubt: str = "") -> None:
        self.text = "\n".join(texts)
        plain = _plain(self.text)
        self.doubt = doubt or ("part of it is worked out as it runs" if _COMPUTED.search(plain) else "")
        self._first: dict[str, int] = {}  # Where each word first stands, and last, with its folder and without.
        self._last: dict[str, int] = {}
        self._before_expansion: set[str] = set()
        words = _words(plain)
        for at, word in enumerate(words):
            names = (word, word.rpartition("/")[2])
            for name in (*names, *(f"-{letter}" for letter in (word if _SHORT_FLAGS.fullmatch(word) else ""))):
                self._first.setdefault(name, at)
                self._last[name] = at
            if "$" in "".join(words[at + 1 : at + 2]):
                self._before_expansion.update(names)

    def include(self, pattern: str) -> bool:
        """The pattern's first word, then its others in any order. Short flags count by their letters."""
        if not (wanted := _words(_plain(pattern))):
            return pattern in self.text
        if not (starts := self._like(wanted[0])):
            return False
        start = min(self._first[word] for word in starts)
        others = (
            each
            for word in wanted[1:]
            for each in ([f"-{letter}" for letter in word[1:]] if _SHORT_FLAGS.fullmatch(word) else [word])
        )
        is_open = not self._before_expansion.isdisjoint(starts)
        return is_open or all(any(self._last[word] > start for word in self._like(other)) for other in others)

    def _like(self, wanted: str) -> list[str]:
        if "*" not in wanted:
            return [wanted] if wanted in self._first else []
        return list(filter(wildcards(wanted), self._first))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def parsed(arguments: str) -> dict[str, object] | None:
    try:
        parsing.weigh(raw := arguments.encode(errors="replace"))
        loaded = parsing.load(raw or b"{}", unique_keys=True, mend=True)
    except ValueError:
        return None
    return loaded if isinstance(loaded, dict) else None


def _unfinished(typed: str) -> str:
    """The rest of the line may come in another call."""
    is_open = re.search(r"[!-~]", typed.rpartition("\n")[2]) or typed.endswith("\\\n")
    return "it types part of a line into a running process" if is_open else ""


def command_in(arguments: str) -> str:
    """For a person to read."""
    given = parsed(arguments) or {}
    return "\n".join(_strings([given.get(key) for key in (*_COMMAND_KEYS, *_TYPED_KEYS)]))


def of_call(arguments: str) -> Commands:
    """Of a shell tool."""
    if (given := parsed(arguments)) is None:
        return Commands([arguments], "its arguments cannot be read")
    texts = list(_strings([value for key, value in given.items() if key not in _NOT_COMMANDS]))
    return Commands(texts, _unfinished("".join(_strings([given.get(key) for key in _TYPED_KEYS]))))


class Script:
    """A program that calls other tools, such as the JavaScript of Codex's code mode."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._literals: list[str] = []
        # Each string becomes its number in quotes, unless it may be a key.
        self._code = _LITERAL_OR_COMMENT.sub(self._literal, text)
        # It works out as it runs which tool to call.
        self.picks_tools = bool(
            re.search(r"\btools\b(?!\s*\.\s*\w)|\b(?:globalThis|eval|Function)\b|\\u|\0", self._code)
        )

    def _literal(self, found: re.Match[str]) -> str:
        if not found[1]:
            return "\0" if found[2] else ""
        self._literals.append(text := _ESCAPE.sub(_unescaped, found[1][1:-1]))
        return text if text in ("cmd", "chars") else f'"{len(self._literals) - 1}"'

    def commands(self, shells: list[str]) -> Commands:
        """Unless each is written out where its tool is called, there is no telling what it is."""
        given = re.findall(r'\b(cmd|chars)\s*:\s*"(\d{1,9})"\s*[,}]', self._code)
        tools = "|".join(map(re.escape, shells))
        calls = len(re.findall(rf"\b(?:{tools})\s*\(\s*\{{", self._code))
        is_plain = (
            len(given) == len(re.findall(r"\b(?:cmd|chars)\b", self._code))
            and calls == len(re.findall(rf"\b(?:{tools})\b", self._text))
            and not re.search(r"\.\.\.|\]\s*:", self._code)
        )
        if self.picks_tools or not is_plain:
            return Commands([*self._literals, self._code], "its script works out what to run")
        typed = (self._literals[int(number)] for key, number in given if key == "chars")
        return Commands(self._literals, next(filter(None, map(_unfinished, typed)), ""))

    def written_commands(self) -> str:
        """For a person to read."""
        given = re.findall(r'\b(?:cmd|chars)\s*:\s*"(\d{1,9})"\s*[,}]', self._code)
        return "\n".join(filter(None, (self._literals[int(number)] for number in given)))


def _unescaped(found: re.Match[str]) -> str:
    if found[4] is not None:
        return {"n": "\n", "r": "\n", "t": "\t", "\n": ""}.get(found[4], found[4])
    return chr(int(found[1] or found[2] or found[3], 16)).encode(errors="replace").decode()
