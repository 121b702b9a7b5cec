"""Keeps a TLS connection from holding on to the records that it has delivered.

asyncio leaves what it last received in two buffers that live as long as the connection. It is
ciphertext, but the session's keys are in the same memory. This relies on asyncio's private parts.
"""

import ssl
from asyncio.sslproto import SSLProtocol
from typing import Any


def wipe_after_reading(transport: Any) -> bool:
    """Has a transport wipe its buffers. Returns whether this Python's asyncio allows that."""
    protocol: Any = getattr(transport, "_ssl_protocol", None)
    if not all(hasattr(protocol, name) for name in ("_ssl_buffer", "_incoming", "_do_read")):
        return False
    protocol.__class__ = _WipingProtocol
    return True


class _WipingProtocol(SSLProtocol):
    _ssl_buffer: bytearray
    _incoming: ssl.MemoryBIO
    _used_bytes = 0

    def _do_read(self) -> None:
        self._used_bytes = max(self._used_bytes, self._incoming.pending)
        super()._do_read()  # type: ignore[misc]
        received = min(self._used_bytes, len(self._ssl_buffer))
        self._ssl_buffer[:received] = bytes(received)
        if not self._incoming.pending:
            # An empty BIO is written from its start.
            self._incoming.write(bytes(self._used_bytes))
            self._incoming.read()
            self._used_bytes = 0
