"""Package index pages, with each file link pointed at the gateway. No I/O.

Each function also gives the real links by file name. Those are the only URLs that the gateway will download.
"""

import json
import re
from dataclasses import dataclass
from html import escape
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

from orchestrator.gateway.documents import Json, lenient, table, tables

SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+!~-]{0,254}"
_LINK_ATTRIBUTES = ("data-requires-python", "data-yanked", "data-core-metadata", "data-dist-info-metadata")


@dataclass(frozen=True)
class Page:
    body: bytes
    content_type: str
    links: dict[str, str]


def python_page(raw: bytes, url: str, project: str) -> Page:
    """PEP 691's JSON or PEP 503's HTML, whichever the index gave."""
    links: dict[str, str] = {}

    def relink(base: str, href: object, name: object = None) -> str | None:
        try:
            link, fragment = urldefrag(urljoin(base, str(href)))
            name = str(name or unquote(urlsplit(link).path.rpartition("/")[2]))
        except ValueError:
            return None
        if not re.fullmatch(FILE_NAME, name) or name in links:
            return None
        links[name] = link
        return f"/pypi/files/{project}/{quote(name)}" + (f"#{fragment}" if fragment else "")

    if raw.lstrip().startswith(b"{"):
        page = _document(raw, "files", list)
        files = [
            file | {"url": link, "provenance": None}
            for file in tables(page["files"])
            if (link := relink(url, file.get("url"), file.get("filename")))
        ]
        meta = {"api-version": table(page.get("meta")).get("api-version", "1.0")}
        kept = {key: page[key] for key in ("name", "versions", "project-status") if key in page}
        return Page(json.dumps(kept | {"meta": meta, "files": files}).encode(), SIMPLE_JSON, links)

    anchors = _Anchors(url)
    anchors.feed(raw.decode(errors="replace"))
    lines = ["<!DOCTYPE html><html><body>"]
    for anchor in anchors.found:
        if link := relink(anchors.base, anchor["href"]):
            extra = "".join(f' {key}="{escape(anchor[key] or "")}"' for key in _LINK_ATTRIBUTES if key in anchor)
            lines.append(f'<a href="{escape(link)}"{extra}>{next(reversed(links))}</a>')
    return Page("\n".join([*lines, "</body></html>"]).encode(), "text/html; charset=utf-8", links)


def npm_page(raw: bytes, package: str, gateway: str) -> Page:
    """Tarballs get npm's usual paths, so a lock file made elsewhere finds them too."""
    page, links, versions = _document(raw, "versions", dict), {}, []
    for version, manifest in page.pop("versions").items():
        dist = table(table(manifest).get("dist"))
        name = f"{package.rpartition('/')[2]}-{version}.tgz"
        if isinstance(dist.get("tarball"), str) and re.fullmatch(FILE_NAME, name):
            links[name] = dist["tarball"]
            dist["tarball"] = f"{gateway}/npm/{package}/-/{name}"
            # One at a time: a page can be tens of megabytes, and one long call would hold the interpreter lock.
            versions.append(f"{json.dumps(version)}:{json.dumps(manifest)}")
    rest = json.dumps({"name": package} | page).removeprefix("{")
    return Page(f'{{"versions":{{{",".join(versions)}}},{rest}'.encode(), "application/json", links)


def _document(raw: bytes, key: str, kind: type) -> Json:
    page = lenient(raw)
    if not isinstance(page.get(key), kind):
        raise ValueError(f"the page has no {key}")
    return page


class _Anchors(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.found: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            if tag == "a":
                self.found.append(dict(attrs))
            elif tag == "base":
                self.base = urljoin(self.base, href)

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        return self.parse_bogus_comment(i)  # As browsers do. Python before 3.13 raises AssertionError on some.
