"""A file's media type, by its name."""

import mimetypes

_TYPES = mimetypes.MimeTypes()  # Python's own table, so that the answer does not depend on the host.
_TYPES.add_type("text/markdown", ".md")
_TYPES.add_type("text/x-diff", ".patch")
for _suffix, _kind in {
    "docx": "wordprocessingml.document",
    "xlsx": "spreadsheetml.sheet",
    "pptx": "presentationml.presentation",
}.items():
    _TYPES.add_type(f"application/vnd.openxmlformats-officedocument.{_kind}", f".{_suffix}")


def media_type_of(filename: str) -> str:
    return _TYPES.types_map[True].get("." + filename.rpartition(".")[2].lower(), "application/octet-stream")
