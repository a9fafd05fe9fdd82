"""Errors as RFC 9457 problem details."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from ustar.models.errors import Fault, InputError
from ustar.models.validation import input_error

MEDIA_TYPE = "application/problem+json"


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] | None = None


class ApiError(Exception):
    """A request that cannot be met. `extra` joins the answer's members."""

    def __init__(self, status: int, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.status, self.extra = status, extra


def details(
    status: int, detail: str, faults: Sequence[Fault] = (), headers: Mapping[str, str] | None = None, **extra: Any
) -> JSONResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **extra}
    if faults:
        body["errors"] = [{key: value for key, value in asdict(f).items() if value is not None} for f in faults]
    return JSONResponse(body, status, headers, MEDIA_TYPE)


async def handle(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = input_error(error.errors())
    if isinstance(error, InputError):
        return details(422, str(error), error.faults)
    if isinstance(error, ApiError):
        return details(error.status, str(error), **error.extra)
    if isinstance(error, HTTPException):
        return details(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, sa.exc.OperationalError):
        return details(503, "the database is not available; nothing was changed")
    return details(500, "the server failed; its log has the cause")


def install(app: FastAPI) -> None:
    for kind in (RequestValidationError, InputError, ApiError, HTTPException, sa.exc.OperationalError, Exception):
        app.add_exception_handler(kind, handle)
