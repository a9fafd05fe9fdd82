"""Request bodies, which routes read themselves, and their description in OpenAPI."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope

from ustar.app.errors import ApiError
from ustar.models import limits
from ustar.models.errors import InputError

QUERY_BYTES = 32 << 20
Headers = list[tuple[bytes, bytes]]
JSON = b"content-type", b"application/json"


async def read_body(scope: Scope, receive: Receive, most: int) -> bytes:
    """One that says it is too large is refused unread."""
    declared = 0
    for name, value in scope["headers"]:
        if name == b"content-length":
            declared = int(value)
    chunks, size = [], 0
    while size <= most >= declared:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ApiError(400, "the connection closed before the body was whole")
        chunks.append(message["body"])
        size += len(chunks[-1])
        if size <= most and not message.get("more_body"):
            return b"".join(chunks)
    raise ApiError(413, f"the body is larger than this route's limit of {most:,} bytes")


def _up_to(most: int) -> Callable[[Request], Awaitable[bytes]]:
    async def body(request: Request) -> bytes:
        return await read_body(request.scope, request.receive, most)

    return body


DocumentBody = Annotated[bytes, Depends(_up_to(limits.DOCUMENT_BYTES))]
QueryBody = Annotated[bytes, Depends(_up_to(QUERY_BYTES))]
ArtifactBody = Annotated[bytes, Depends(_up_to(limits.ARTIFACT_BYTES))]


def read_json(body: bytes | memoryview | str) -> Any:
    try:
        return orjson.loads(body or b"{}")
    except orjson.JSONDecodeError as error:
        detail = f"line {error.lineno}, column {error.colno}: {error.msg}; expected JSON with finite numbers"
        raise InputError.at("", detail) from None


def write_json(content: Any) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def response_of(headers: Headers, content: bytes) -> Response:
    return Response(content, headers={name.decode(): value.decode() for name, value in headers})


def json_response(content: Any) -> Response:
    return response_of([JSON], write_json(content))


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(ref_template="#/components/schemas/{model}")


def described(model: type[BaseModel], example: Any, **other_examples: str) -> dict[str, Any]:
    """A route's `openapi_extra`. `collect_schemas` later moves the nested schemas to their place."""
    content = {"application/json": {"schema": schema_of(model), "example": example}}
    for subtype, text in other_examples.items():
        content[f"application/{subtype}"] = {"schema": {"type": "string"}, "example": text}
    return {"requestBody": {"required": True, "content": content}}


def collect_schemas(specification: dict[str, Any]) -> None:
    known = specification["components"]["schemas"]
    for schema in list(known.values()):
        known |= schema.pop("$defs", {})
    for operations in specification["paths"].values():
        for operation in operations.values():
            for content in operation.get("requestBody", {}).get("content", {}).values():
                known |= content["schema"].pop("$defs", {})
