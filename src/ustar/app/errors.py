"""Errors as RFC 9457 problem details or, on /v2, as the Open Inference Protocol has them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from ustar.app.db.database import UNAVAILABLE, cause_of
from ustar.models.errors import Fault, InputError
from ustar.models.validation import input_error

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
SOON = {"Retry-After": "1"}
_EXPECTED = RequestValidationError, InputError, HTTPException, sa.exc.DataError, *UNAVAILABLE


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] | None = None


class ApiError(Exception):
    """A request that cannot be met. `extra` joins the answer's members."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.status, self.headers, self.extra = status, headers, extra

    @property
    def details(self) -> dict[str, Any]:
        title = HTTPStatus(self.status).phrase
        return {"type": "about:blank", "title": title, "status": self.status, "detail": str(self), **self.extra}


def _listed(faults: Sequence[Fault]) -> list[dict[str, Any]]:
    return [{key: value for key, value in asdict(fault).items() if value is not None} for fault in faults]


def explained(error: Exception) -> ApiError:
    """What a caller may be told of any exception. The rest is logged."""
    if isinstance(error, RequestValidationError):
        error = input_error(error.errors())
    if isinstance(error, ApiError):
        return error
    if isinstance(error, InputError):
        return ApiError(422, str(error), errors=_listed(error.faults))
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail, error.headers)
    if isinstance(error, sa.exc.DataError):
        return ApiError(422, "a name or an id holds a character that none can have, such as NUL")
    if isinstance(error, UNAVAILABLE):
        log.warning("the database is not available: %s", cause_of(error))
        return ApiError(503, "the database is not available; try again", SOON)
    log.error("a request failed", exc_info=error)
    return ApiError(500, "the server failed; its log has the cause")


def response(path: str, error: Exception) -> JSONResponse:
    found = explained(error)
    if path.split("/")[1:2] == ["v2"]:
        status = 400 if found.status == 422 else found.status
        return JSONResponse({"error": str(found), **found.extra}, status, found.headers)
    return JSONResponse(found.details, found.status, found.headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    async def handle(request: HTTPConnection, error: Exception) -> JSONResponse:
        return response(request.scope["path"], error)

    for kind in (ApiError, *_EXPECTED):
        app.add_exception_handler(kind, handle)
