"""Request bodies, which routes read themselves, and their description in OpenAPI."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from pydantic import BaseModel

from ustar.app.errors import ApiError
from ustar.models import limits
from ustar.models.errors import InputError

QUERY_BYTES = 32 << 20


async def read_body(request: Request, most: int) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > most:
            raise ApiError(413, f"the body is larger than this route's limit of {most:,} bytes")
    return b"".join(chunks)


def _up_to(most: int) -> Callable[[Request], Awaitable[bytes]]:
    async def body(request: Request) -> bytes:
        return await read_body(request, most)

    return body


DocumentBody = Annotated[bytes, Depends(_up_to(limits.DOCUMENT_BYTES))]
QueryBody = Annotated[bytes, Depends(_up_to(QUERY_BYTES))]
ArtifactBody = Annotated[bytes, Depends(_up_to(limits.ARTIFACT_BYTES))]


def read_json(body: bytes) -> Any:
    try:
        return orjson.loads(body or b"{}")
    except orjson.JSONDecodeError as error:
        detail = f"line {error.lineno}, column {error.colno}: {error.msg}; expected JSON with finite numbers"
        raise InputError.at("", detail) from None


def json_response(content: Any) -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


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
