"""Which files a package index lists, for those that it keeps outside its own URL. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from orchestrator.gateway.documents import lenient, table, tables

Links = dict[str, list[str]]  # As written in the page, by file name.

MAX_PAGE_VALUES = 2_000_000  # A package with thousands of releases has more than any message.
ACCEPT = {
    "python_index": "application/vnd.pypi.simple.v1+json, text/html;q=0.1",
    "npm_registry": "application/vnd.npm.install-v1+json, application/json;q=0.8",
}
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,213}"
_WHEEL = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.]*)-.*\.whl")
_SOURCE = re.compile(rf"({_NAME})-v?[0-9][^-]*\.(?:tar\.gz|tar\.bz2|zip)")
_TARBALL = re.compile(rf"({_NAME}?)(?:-[0-9]+\.[0-9]+\.[0-9].*)?\.tgz")
_SCOPED = re.compile(rf"/(@{_NAME}/_?{_NAME}?)(?:/|(?:-[0-9]+\.[0-9]+\.[0-9][^/]*)?\.tgz$)")


def file_name(link: str) -> str:
    return unquote(link.partition("#")[0].partition("?")[0].rpartition("/")[2])


def page_for(setting: str, path: str) -> str | None:
    """The page, below the index, that would list a file at this path. A lock file leads straight to the file."""
    name = file_name(path)[:300]
    if setting == "python_index":
        name = name.removesuffix(".metadata")
        found = _WHEEL.fullmatch(name) or _SOURCE.fullmatch(name)
        return found and f"/{re.sub(r'[-_.]+', '-', found[1]).lower()}/"
    found = _SCOPED.search(unquote(path)[-600:]) or _TARBALL.fullmatch(name)
    return found and "/" + found[1].replace("/", "%2F")


def links_in(page: bytes) -> Links:
    """Reads PEP 691's JSON, PEP 503's HTML, or npm's JSON."""
    links = defaultdict(list)
    for link in _in_json(page) if page.lstrip().startswith(b"{") else _Anchors().read(page):
        if isinstance(link, str):
            links[file_name(link)].append(link)
    return dict(links)


def _in_json(page: bytes) -> Iterator[object]:
    document = lenient(page, MAX_PAGE_VALUES)
    yield from (file.get("url") for file in tables(document.get("files")))
    yield from (table(table(each).get("dist")).get("tarball") for each in table(document.get("versions")).values())


class _Anchors(HTMLParser):
    def read(self, page: bytes) -> list[str]:
        self._base = ""
        self._found: list[str] = []
        self.feed(page.decode(errors="replace"))
        return self._found

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            if tag == "base":
                self._base = href
            elif tag == "a":
                with suppress(ValueError):
                    self._found.append(urljoin(self._base, href))

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        return self.parse_bogus_comment(i)  # As browsers do. Python before 3.13 raises AssertionError on some.
