"""Gives each request an id, which its answer and its log lines carry, and counts it."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ustar.app import errors, logs
from ustar.app.metrics import Metrics

log = logging.getLogger(__name__)


class Tracing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        identifier = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else uuid.uuid4().hex[:16]
        began, status = time.perf_counter(), 0

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = (
                    message["status"],
                    [*message["headers"], (b"x-request-id", identifier.encode())],
                )
            await send(message)

        with logs.about(request=identifier):
            try:
                if "refusal" in scope:
                    raise scope["refusal"]  # the shortcut's
                await self._app(scope, receive, stamped)
            except Exception as error:
                refusal = errors.response(scope["path"], error)
                if not status:
                    await refusal(scope, receive, stamped)
            self._metrics.count_request(status)
            # Polling and probes would drown the rest.
            level = logging.DEBUG if scope["method"] == "GET" and (status < 400 or status == 503) else logging.INFO
            caller = {"key": scope["user"].name} if "user" in scope else {}
            with logs.about(status=status, seconds=round(time.perf_counter() - began, 4), **caller):
                log.log(level, "%s %s", scope["method"], scope["path"][:300])
        return None
