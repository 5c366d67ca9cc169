"""The manual's relative links lead to files and headings that exist."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.manual import DOCS

ROOT = DOCS.parent
PAGES = [*(ROOT / name for name in ("README.md", "SECURITY.md", "CHANGELOG.md")), *sorted(DOCS.glob("*.md"))]


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them: a repeated heading is numbered from its second time on."""
    found = set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = first = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{first}-{repeats}"
            found.add(anchor)
    return found


def links(page):
    """Each relative link, with the file and the anchor that it leads to."""
    for token in tokens(page):
        if link := token.attrs.get("href") or token.attrs.get("src"):
            url = urlsplit(link)
            if not (url.scheme or url.netloc):
                yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment)


def broken_links(page):
    return [link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for _, file, _ in links(page) if file in PAGES} - set(reached)
    assert set(DOCS.glob("*.md")) - set(reached) == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "a.md").write_text("# A `b` isn't\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["a.md#a-b-isnt", "a.md#twice-1", "#here", "https://example.com/none.md"]
    bad = ["none.md", "a.md#comment", "a.md#twice-2", "#twice"]
    (page := tmp_path / "b.md").write_text("# Here\n" + " ".join(f"[two\nlines]({link})" for link in good + bad))
    assert broken_links(page) == bad
