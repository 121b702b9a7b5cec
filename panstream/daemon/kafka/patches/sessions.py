"""A connection that retires before its SASL session ends, and notices a refused token.

A broker drops a connection whose session has run out, with the request that it was given. aiokafka
cannot authenticate again, but it opens a new connection once the old one says that it is closed.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiokafka import conn
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import SaslAuthenticationFailed
from aiokafka.protocol.admin import SaslAuthenticateRequest

_USED_SHARE = 0.8


class Token(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, token: str, extensions: Mapping[str, str]) -> None:
        self._token, self._extensions = token, extensions

    async def token(self) -> str:
        return self._token

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


class ExpiringConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    _retires_at = math.inf
    _retired = False

    def connected(self) -> bool:
        if not self._retired and time.monotonic() >= self._retires_at:
            self._retired = True
            self._close_once_answered()
        return not self._retired and super().connected()

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        return self._vetted(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    @staticmethod
    async def _read(reference: Callable[[], Any]) -> None:
        """Reads answers. aiokafka's own loop keeps the last, records and all, until the next."""
        if (reader := getattr(reference(), "_reader", None)) is None:
            return
        while True:
            size = int.from_bytes(await reader.readexactly(4), signed=True)
            frame = await reader.readexactly(size)
            if reference() is None:
                return
            reference()._handle_frame(frame)
            del frame

    async def _vetted(self, answer: Awaitable[Any]) -> Any:
        response = await answer
        # By RFC 7628, a refusal comes as one more challenge.
        if self._sasl_mechanism == "OAUTHBEARER" and b'"status"' in (
            response.sasl_auth_bytes or b""
        ):
            raise SaslAuthenticationFailed
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._retires_at = time.monotonic() + _USED_SHARE * lifetime_ms / 1000
        return response

    def _close_once_answered(self) -> None:
        if self._requests:
            self._loop.call_later(1, self._close_once_answered)
        else:
            self.close(conn.CloseReason.IDLE_DROP)
