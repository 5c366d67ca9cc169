"""Changes as a person reads them: by file, with counts and text hunks. What is not text is only named."""

from collections.abc import Iterable, Iterator

from orchestrator.protocol.answers.files import FileChange, FileVersion
from orchestrator.workspace.artifacts import filename
from orchestrator.workspace.changes import Change, git_mode
from orchestrator.workspace.hunks import Differ
from orchestrator.workspace.patch import Reader, Side

FILE_BYTES, LIST_BYTES = 512 * 1024, 2 * 1024 * 1024
LEAST_LINE_BYTES = 64  # Even an empty line is a row for a page to draw.


def described(
    changes: Iterable[Change], read: Reader, max_text_bytes: int, context: int, *, is_brief: bool
) -> Iterator[FileChange]:
    """Blocks. A brief list leaves out the hunks that would make it long."""
    differ, room = Differ(context), LIST_BYTES
    for old, new in changes:
        before, after = Side(read, old), Side(read, new)
        file: FileChange = {"old": _version(before), "new": _version(after), "added": 0, "removed": 0, "hunks": ""}
        if old and new and old.has_content and old.digest == new.digest:
            yield file
        elif (old_text := before.text(max_text_bytes)) is None or (new_text := after.text(max_text_bytes)) is None:
            is_binary = any(b"\0" in next(side.read(), b"") for side in (before, after))
            yield file | {"left_out": "binary" if is_binary else "too_large"}
        else:
            hunks = b"".join(differ.hunks(old_text, new_text))
            file["added"], file["removed"] = hunks.count(b"\n+"), hunks.count(b"\n-")
            weight = max(len(hunks), LEAST_LINE_BYTES * hunks.count(b"\n"))
            if is_brief and weight > min(FILE_BYTES, room):
                yield file | {"left_out": "long"}
            else:
                room -= weight
                yield file | {"hunks": hunks.decode(errors="replace")}


def _version(side: Side) -> FileVersion | None:
    if not (entry := side.entry):
        return None
    return {"path": filename(entry.path), "mode": f"{git_mode(entry):o}", "bytes": side.size}
