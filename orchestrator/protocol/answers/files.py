"""Uploads, artifacts, and a workspace's tree and changes."""

from typing import Annotated, Literal, NotRequired, Required

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Many, Page, Seconds


class File(TypedDict, total=False):
    id: Required[str]
    object: Literal["file", "container.file"]
    filename: Required[str]
    bytes: Count
    created_at: Seconds
    purpose: str
    status: Literal["processed"]
    container_id: str
    path: str
    source: Literal["assistant", "user"]


class FileList(TypedDict):
    files: Many[File]


class FilePage(Page):
    data: list[File]


class Container(TypedDict):
    """The name of a session's files. It says nothing about a sandbox."""

    id: str
    object: Literal["container"]
    name: str
    status: str
    created_at: Seconds
    last_active_at: Seconds


class WorkspaceEntry(TypedDict):
    path: str
    type: Literal["file", "folder", "link"]
    bytes: NotRequired[Count]
    executable: NotRequired[bool]
    sha256: NotRequired[str]
    target: NotRequired[str]
    listed: NotRequired[Annotated[bool, Field(description="Whether a folder's content is in this listing.")]]


class Workspace(TypedDict):
    entries: Many[WorkspaceEntry]


class FileVersion(TypedDict):
    path: str
    mode: Annotated[str, Field(description="As git has it: 100644, 100755 for a program, or 120000 for a link.")]
    bytes: Count


class FileChange(TypedDict):
    old: FileVersion | None
    new: FileVersion | None
    added: Count
    removed: Count
    hunks: Annotated[str, Field(description="Of a unified diff. A byte that is not UTF-8 is U+FFFD.")]
    left_out: NotRequired[
        Annotated[
            Literal["binary", "too_large", "long"],
            Field(description="Why it has no hunks. Those of a long one are given when it is asked for by `path`."),
        ]
    ]


class Changes(TypedDict):
    total: Annotated[Count, Field(description="Of the files on all pages.")]
    files: Many[FileChange]
