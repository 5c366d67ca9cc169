"""The server's side of TLS, over a connection from a sandbox."""

import asyncio
import ssl
from contextlib import suppress

from orchestrator.gateway.interface import Stream

RECORD_BYTES = 16 * 1024


class TlsStream:
    def __init__(self, stream: Stream, context: ssl.SSLContext, received: bytes) -> None:
        self.has_failed = False
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(received)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._sending = asyncio.Lock()

    async def read(self) -> bytes:
        """The first read also shakes hands."""
        while True:
            data = bytearray()
            try:
                while record := self._tls.read(RECORD_BYTES):
                    data += record
            except ssl.SSLWantReadError:
                await self._flush()
                if not data and (received := await self._stream.read()):
                    self._incoming.write(received)
                    continue
            except ssl.SSLError:
                self.has_failed = True
                raise ConnectionResetError("TLS failed") from None
            return bytes(data)

    async def write(self, data: bytes) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError:
            raise ConnectionResetError("TLS failed") from None
        await self._flush()

    def expect(self, count: int) -> None:
        self._stream.expect(count)

    def write_eof(self) -> None:
        self._stream.write_eof()

    async def close(self) -> None:
        with suppress(ssl.SSLError):  # It would wait for the peer's own notice.
            self._tls.unwrap()
        with suppress(ConnectionError):
            await self._flush()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            async with self._sending:  # Reading can send too, and records must not interleave.
                await self._stream.write(self._outgoing.read())
