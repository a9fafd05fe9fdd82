"""The WebSocket for control loops: one frame in, one frame out, from one version for its whole life."""

from contextlib import suppress
from functools import partial

from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict
from starlette.datastructures import QueryParams
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import Receive, Scope, Send

from ustar.app import errors
from ustar.app.bodies import read_json, write_json
from ustar.app.control.routes import json_reply
from ustar.app.services import Services
from ustar.models.errors import within
from ustar.models.requests.control import Query, QueryOptions, read_query
from ustar.models.requests.frames import Frames


class StreamOptions(QueryOptions):
    model_config = ConfigDict(strict=False)

    parameters: str = ""  # those in each row of a binary frame, with commas between


async def stream(services: Services, ref: str, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    try:
        services.keyring.identify(scope["headers"])
        warm = await run_in_threadpool(services.warm.load, ref)
        with within("/query"):
            given = StreamOptions.read(dict(QueryParams(scope["query_string"])))
            options = QueryOptions.read(given.model_dump(exclude={"parameters"}))
            frames = Frames(warm.policy, given.parameters.split(",") if given.parameters else [], options)
    except Exception as error:
        await errors.response(scope["path"], error)(scope, receive, send)
        return
    described = {b"ustar-version": warm.version, b"ustar-states": len(warm.policy.problem.x_names)}
    answer, write_text = partial(services.queries.answer, warm, "stream"), json_reply(warm)

    def read_text(text: str) -> Query:
        return read_query(warm.policy, read_json(text), options)

    with suppress(OSError):  # the caller has gone
        await send({"type": "websocket.accept", "headers": [(k, b"%d" % number) for k, number in described.items()]})
        while (frame := await receive())["type"] == "websocket.receive":
            try:
                services.keyring.identify(scope["headers"])
            except errors.ApiError:
                reason = "the API key is missing or revoked"
                await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION, "reason": reason})
                return
            reply: dict[str, str | bytes] = {"type": "websocket.send"}
            try:
                if (data := frame.get("bytes")) is not None:
                    reply["bytes"] = await answer(len(data), partial(frames.read, data), frames.write)
                else:
                    text = frame["text"]
                    reply["text"] = (await answer(len(text), partial(read_text, text), write_text)).decode()
            except Exception as error:
                reply["text"] = write_json(errors.explained(error).details).decode()
            await send(reply)
