"""Reads a multipart upload straight into a blob, so that its size costs no memory and no temporary file."""

import asyncio
import re
from typing import Annotated, NotRequired

from fastapi import Request
from pydantic import Field
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from typing_extensions import TypedDict

from orchestrator.api.bodies import bounded, take_room_for_chunks
from orchestrator.api.callers import Caller
from orchestrator.api.routing import Bytes
from orchestrator.protocol.errors import too_large
from orchestrator.protocol.validation import invalid
from orchestrator.sessions.attachments import plain_name
from orchestrator.store.blobs import CHUNK_BYTES, Draft

FORM_OVERHEAD_BYTES = 64 * 1024
MAX_PURPOSE_BYTES = 100
DEFAULT_PURPOSE = "user_data"
_MEDIA_TYPE = re.compile(r"[a-z0-9!#$&^_.+-]{1,127}/[a-z0-9!#$&^_.+-]{1,127}")


class UploadForm(TypedDict):
    file: Bytes
    purpose: NotRequired[Annotated[str, Field(default=DEFAULT_PURPOSE)]]


class Upload:
    def __init__(self, draft: Draft, max_bytes: int) -> None:
        self.filename = ""
        self.media_type: str | None = None
        self._draft = draft
        self._max_bytes = max_bytes
        self._too_large = too_large("An upload", max_bytes, "upload_bytes")
        self._headers = bytearray()
        self._field = b""
        self._purpose = b""
        self._ended = False

    @property
    def purpose(self) -> str:
        return self._purpose.decode(errors="replace").strip() or DEFAULT_PURPOSE

    async def receive(self, request: Request, caller: Caller) -> None:
        account = caller.account
        media_type, options = parse_options_header(request.headers.get("content-type"))
        if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise invalid("file", "Send the file as multipart/form-data, in a field named file.")
        await take_room_for_chunks(caller, request)
        room, batch = await account.storage_left(), bytearray()
        try:
            parser = self._parser(options[b"boundary"])
            async for chunk in bounded(request, self._max_bytes + FORM_OVERHEAD_BYTES, self._too_large):
                batch += chunk
                if len(batch) >= CHUNK_BYTES or not chunk:  # The last chunk is empty.
                    await asyncio.to_thread(parser.write, bytes(batch))
                    batch.clear()
                    if self._draft.size > room:
                        raise account.storage_refusal()
        except FormParserError:
            raise invalid("file", "The body is not well-formed multipart/form-data.") from None
        if not self._ended:
            raise invalid("file", "The body ends before its closing boundary.")
        if not self.filename:
            raise invalid("file", "The form has no field named file.")
        await asyncio.to_thread(self._draft.keep)

    def _parser(self, boundary: bytes) -> MultipartParser:
        def add_header_text(data: bytes, start: int, end: int) -> None:
            self._headers += data[start:end]
            if len(self._headers) > FORM_OVERHEAD_BYTES:
                raise invalid("file", "A part of the form has oversized headers.")

        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_field": add_header_text,
                "on_header_value": add_header_text,
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_data,
                "on_end": lambda: setattr(self, "_ended", True),
            },
        )

    def _begin_part(self) -> None:
        options = parse_options_header(self._header(b"content-disposition"))[1]
        self._field = options.get(b"name", b"")
        if self._field == b"file":
            if self.filename:
                raise invalid("file", "Send one file at a time.")
            # Browsers and httpx write a quotation mark in a name as %22.
            self.filename = plain_name(
                options.get(b"filename", b"").decode(errors="replace").replace("%22", '"'), "file"
            )
            declared = parse_options_header(self._header(b"content-type"))[0].decode(errors="replace").lower()
            if _MEDIA_TYPE.fullmatch(declared) and declared != "application/octet-stream":
                self.media_type = declared

    def _header(self, name: bytes) -> bytes | None:
        lines = bytes(self._headers).split(b"\n")
        return next((line[len(name) :] for line in lines if line.lower().startswith(name)), None)

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._field == b"file":
            if self._draft.size + end - start > self._max_bytes:
                raise self._too_large
            self._draft.write(data[start:end])
        elif self._field == b"purpose":
            self._purpose += data[start:end]
            if len(self._purpose) > MAX_PURPOSE_BYTES:
                raise invalid("purpose", f"purpose may have at most {MAX_PURPOSE_BYTES} bytes.")
