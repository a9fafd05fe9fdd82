"""Takes a query for a warm policy past the router and the middleware, which cost several times what the policy does.

Streams take this way too. An HTTP query that is refused goes to the whole application, to be explained and logged.
"""

import re
from functools import lru_cache
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from ustar.app.bodies import QUERY_BYTES, read_body
from ustar.app.control.routes import answer_json
from ustar.app.control.stream import stream
from ustar.app.inference.routes import answer_tensors, ref_of
from ustar.app.services import Services

_CONTROL = re.compile(r"/v1/policies/([^/]{1,200})/control")
_STREAM = re.compile(r"/v1/policies/([^/]+)/stream")
_INFER = re.compile(r"/v2/models/([^/]{1,200})(?:/versions/([^/]{1,200}))?/infer")


@lru_cache(256)
def _route(path: str) -> tuple[Any, str]:
    if match := _CONTROL.fullmatch(path):
        return answer_json, match[1]
    if match := _INFER.fullmatch(path):
        return answer_tensors, ref_of(*match.groups())
    return None, ""


class Shortcut:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and (match := _STREAM.fullmatch(scope["path"])):
            return await stream(self._services, match[1], scope, receive, send)
        door, ref = _route(scope["path"]) if scope.get("method") == "POST" else (None, "")
        services = self._services
        if not door or not (warm := services.warm.by_ref.get(ref)):
            return await self._app(scope, receive, send)
        try:
            services.keyring.identify(scope["headers"])
            body = await read_body(scope, receive, QUERY_BYTES)
            headers, content = await door(services.queries, warm, scope["headers"], body)
        except Exception as error:
            scope["refusal"] = error
            return await self._app(scope, receive, send)
        headers.append((b"content-length", b"%d" % len(content)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})
