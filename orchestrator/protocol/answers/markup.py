"""Markdown and code as trees of plain nodes."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

Heading = Literal["h1", "h2", "h3", "h4", "h5", "h6"]
Block = Literal["p", "blockquote", "ul", "ol", "li", "pre", "hr", "table", "thead", "tbody", "tr", "th", "td"]
Inline = Literal["a", "img", "em", "strong", "s", "code", "br", "span"]


class MarkupElement(TypedDict):
    tag: Literal[Heading, Block, Inline]
    children: "list[MarkupElement | str]"
    href: NotRequired[Annotated[str, Field(description="Of a link or an image. Judge it before you use it.")]]
    title: NotRequired[str]
    start: NotRequired[int]
    align: NotRequired[Literal["left", "center", "right"]]
    language: NotRequired[str]
    kind: NotRequired[Literal["comment", "keyword", "constant", "string", "name", "inserted", "deleted"]]


class RenderedText(TypedDict):
    nodes: Annotated[list[MarkupElement | str] | None, Field(description="Null if it is too costly or too deep.")]


class RenderedTexts(TypedDict):
    object: Literal["list"]
    data: list[RenderedText]
