"""Uvicorn, with deadlines and a cap on connections, so that stalled clients can't hold the server."""

import asyncio
import resource
from typing import Any, ClassVar

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_HELD_BYTES = 4096, 1 << 16, 1 << 27
_MAX_PIPELINED = 256
IDLE_SECONDS = 75  # Balancers reuse a connection for 60 s.
_SHUTDOWN_SECONDS = 5
_SPARE_FILES = 128  # for models, and for connections that are accepted in one turn of the loop


class _Connection(HttpToolsProtocol):
    """It always has a deadline: for the rest of its request, or for the next one."""

    request_seconds: ClassVar[float]
    cap: ClassVar[int]
    _deadlines: ClassVar[dict["_Connection", asyncio.TimerHandle]] = {}  # the longest silent first
    _all_received: ClassVar = 0  # bytes of all unfinished requests
    _received, _in_body = 0, False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(IDLE_SECONDS)
        if len(self._deadlines) > self.cap:
            next(iter(self._deadlines))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        self._count(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._count(self._received + len(data))
        super().data_received(data)
        is_large = self._received > MAX_HEAD_BYTES
        if len(self.pipeline) > _MAX_PIPELINED or (
            is_large and (not self._in_body or self._all_received > MAX_HELD_BYTES)
        ):
            self._drop()

    def on_message_begin(self) -> None:
        self._allow(self.request_seconds)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_body = True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        self._count(0)
        self._allow(IDLE_SECONDS)
        super().on_message_complete()

    def shutdown(self) -> None:
        """A request that has not arrived whole is not waited for."""
        if self._in_body:
            self._allow(1)
        super().shutdown()

    def _count(self, received: int) -> None:
        _Connection._all_received += received - self._received
        self._received = received

    def _allow(self, seconds: float) -> None:
        self._cancel_deadline()
        self._deadlines[self] = self.loop.call_later(seconds, self._drop)

    def _cancel_deadline(self) -> None:
        if deadline := self._deadlines.pop(self, None):
            deadline.cancel()

    def _drop(self) -> None:
        self._cancel_deadline()
        self.transport.abort()


def new_server(app: Any, request_seconds: float) -> uvicorn.Server:
    """At the cap, a new connection takes the place of the one that has been silent for longest."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = MAX_CONNECTIONS + _SPARE_FILES if hard < 0 else min(MAX_CONNECTIONS + _SPARE_FILES, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    _Connection.request_seconds, _Connection.cap = request_seconds, max(files - _SPARE_FILES, files // 2)
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        access_log=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
