"""The WebSocket for control loops: one frame in, one frame out, from one version for its whole life."""

from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict

from ustar.app import errors
from ustar.app.bodies import read_json, write_json
from ustar.app.control.routes import json_reply
from ustar.app.services import Shared
from ustar.models.errors import within
from ustar.models.requests.control import QueryOptions, read_query
from ustar.models.requests.frames import Frames

router = APIRouter()


class StreamOptions(QueryOptions):
    model_config = ConfigDict(strict=False)

    parameters: str = ""  # those in each row of a binary frame, with commas between


@router.websocket("/policies/{ref}/stream")
async def stream(socket: WebSocket, services: Shared, ref: str) -> None:
    warm = await run_in_threadpool(services.warm.load, ref)
    policy, headers = warm.policy, socket.scope["headers"]
    with within("/query"):
        given = StreamOptions.read(dict(socket.query_params))
        options = QueryOptions.read(given.model_dump(exclude={"parameters"}))
        frames = Frames(policy, given.parameters.split(",") if given.parameters else [], options)
    described = {b"ustar-version": warm.version, b"ustar-states": len(policy.problem.x_names)}
    await socket.accept(headers=[(name, b"%d" % number) for name, number in described.items()])

    async def reply_to(text: str | None, data: bytes) -> dict[str, str | bytes]:
        if text is None:
            return {
                "bytes": await services.queries.answer(
                    warm, "stream", len(data), lambda: frames.read(data), frames.write
                )
            }
        reply = await services.queries.answer(
            warm, "stream", len(text), lambda: read_query(policy, read_json(text), options), json_reply(warm)
        )
        return {"text": reply.decode()}

    with suppress(WebSocketDisconnect):
        while (frame := await socket.receive())["type"] == "websocket.receive":
            try:
                services.keyring.identify(headers)
            except errors.ApiError:
                return await socket.close(status.WS_1008_POLICY_VIOLATION, "the API key is missing or revoked")
            try:
                reply = await reply_to(frame.get("text"), frame.get("bytes") or b"")
            except Exception as error:
                reply = {"text": write_json(errors.explained(error).details).decode()}
            await socket.send({"type": "websocket.send", **reply})
    return None
