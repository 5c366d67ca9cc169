"""Writing and deleting one path of a session's workspace."""

from typing import Any

from orchestrator.inside.stays import Stay
from orchestrator.protocol.errors import UhpError

_NOT_A_FOLDER = ("file_exists", 409, "A part of the path is a file, not a folder.")
_PROBLEMS = {
    b"ENOENT": ("file_not_found", 404, "The workspace has no such file."),
    b"EISDIR": ("file_exists", 409, "That path is a folder."),
    b"ENOTDIR": _NOT_A_FOLDER,
    b"EEXIST": _NOT_A_FOLDER,
    b"ENOTEMPTY": ("file_exists", 409, "That folder is not empty: ask for a recursive deletion."),
    b"ELOOP": ("invalid_input", 400, "The path leads through a symbolic link."),
    b"EACCES": ("invalid_input", 400, "The permissions of a folder in the path forbid it."),
    b"ENOSPC": ("file_too_large", 413, "The workspace is full (sandbox.workspace_bytes, sandbox.workspace_files)."),
}
_OTHER = ("fumehood_sandbox_refused", 409, "The sandbox could not make that change.")


async def change(stay: Stay, how: str, path: str, content: bytes = b"", **options: Any) -> None:
    """`how` is the agent's call: put or remove."""
    await stay.record("file_changed", how=how, bytes=len(content), content={"path": path})
    if answer := await stay.live.sandbox.request(how, content, path=path, **options):
        code, status, message = _PROBLEMS.get(answer, _OTHER)
        raise UhpError(code, message, param="path", status=status)
