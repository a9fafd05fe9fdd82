"""/v1/policies: versions, aliases and artifacts."""

from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from ustar.app.access.gate import TRAIN, Admin, Trainer
from ustar.app.bodies import ArtifactBody, DocumentBody, described, read_json
from ustar.app.errors import ApiError
from ustar.app.problems.store import find_document
from ustar.app.registry.refs import LATEST, aliases_of, is_number, resolve, split
from ustar.app.services import Shared
from ustar.models.errors import InputError, show, within
from ustar.models.export.files import export_c, zipped
from ustar.models.policy import artifact
from ustar.models.problem.schema import PolicyName
from ustar.models.validation import Record
from ustar.solvers.verdict.report import Grade, Verdict

router = APIRouter(prefix="/policies", tags=["policies"])

Ref = Annotated[
    str,
    Path(
        description="name@3, name@latest, name@ALIAS, or name for name@champion.",
        openapi_examples={"latest": {"value": "corridor@latest"}},
    ),
]
Name = Annotated[PolicyName, Path(openapi_examples={"corridor": {"value": "corridor"}})]
Alias = Annotated[
    str, Path(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,63}$", openapi_examples={"staging": {"value": "staging"}})
]
_ZIP = {"application/zip": {"schema": {"type": "string", "format": "binary"}}}


class VersionSummary(BaseModel):
    version: int
    solver: str
    grade: Grade | None
    created_at: datetime


class Version(VersionSummary):
    name: str
    aliases: list[str]
    x: list[str]
    u: list[str]
    parameters: list[str]
    hold: float
    shock: list[float]
    problem_id: str
    problem: dict[str, Any]
    options: dict[str, Any]
    seed: int
    training: dict[str, Any]
    verdict: Verdict | None
    libraries: dict[str, str]
    checksum: str
    size: int = Field(description="Of the artifact, in bytes.")


class AliasRequest(Record):
    version: int = Field(ge=1, lt=10**9)
    force: bool = False


class AliasTarget(BaseModel):
    name: str
    alias: str
    version: int


@router.get("/{ref}")
def get_version(services: Shared, ref: Ref) -> Version:
    with services.database.read() as connection:
        row = resolve(connection, ref)
        linked = {"aliases": aliases_of(connection, row), "problem": find_document(connection, row.problem)}
    return Version.model_validate(row.manifest | row.layout | row._asdict() | linked | {"problem_id": row.problem})


@router.delete("/{ref}", status_code=204)
def delete_version(
    services: Shared, caller: Admin, ref: Annotated[str, Path(openapi_examples={"second": {"value": "corridor@2"}})]
) -> None:
    """Delete a version, named by its number, that no alias points to."""
    name, which = split(ref)
    if not is_number(which):
        raise ApiError(409, f"{show(ref)} is an alias, which can move; delete a version by its number")
    services.registry.delete(ref, caller.name)
    services.warm.catch_up(name)


def _attachment(name: str, content: bytes) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, media_type="application/zip", headers={"Content-Disposition": disposition})


@router.get("/{ref}/artifact", response_class=Response, responses={200: {"content": _ZIP}}, dependencies=[TRAIN])
def download_version(services: Shared, ref: Ref) -> Response:
    """The version as one file, which `ustar.load` opens."""
    row = services.registry.find(ref)
    return _attachment(f"{row.name}-{row.version}.zip", services.registry.artifacts.get(row.artifact))


@router.get("/{ref}/export", response_class=Response, responses={200: {"content": _ZIP}}, dependencies=[TRAIN])
def export_version(
    services: Shared,
    ref: Ref,
    format: Literal["c"] = "c",
    prefix: Annotated[str | None, Query(description="Of the C names; after the policy's by default.")] = None,
) -> Response:
    """The policy as C99, with its header and a program that checks it against this server's answers."""
    warm = services.warm.load(ref)
    texts = export_c(warm.policy, f"{warm.name}@{warm.version}", warm.checksum, prefix)
    return _attachment(f"{warm.name}-{warm.version}-{format}.zip", zipped(texts))


@router.post("/{name}/versions", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _ZIP}})
def upload_version(services: Shared, caller: Trainer, name: Name, body: ArtifactBody, response: Response) -> Version:
    """Store a downloaded file as the next version of `name`."""
    policy, manifest = artifact.load(body)
    if manifest.verdict is not None:
        with within("/verdict"):
            Verdict.read(manifest.verdict)
    ref = f"{name}@{services.registry.publish(name, body, manifest, policy.problem, caller.name)}"
    services.warm.catch_up(name)
    response.headers["Location"] = f"/v1/policies/{quote(ref, safe='@')}"
    return get_version(services, ref)


@router.put("/{name}/aliases/{alias}", openapi_extra=described(AliasRequest, {"version": 1}))
def put_alias(services: Shared, caller: Admin, name: Name, alias: Alias, body: DocumentBody) -> AliasTarget:
    """Promote or roll back."""
    request = AliasRequest.read(read_json(body))
    if alias == LATEST:
        raise InputError.at("/path/alias", "'latest' always means the highest version; choose another alias")
    services.warm.load(f"{name}@{request.version}")
    services.registry.set_alias(name, alias, request.version, request.force, caller.name)
    services.warm.catch_up(name)
    return AliasTarget(name=name, alias=alias, version=request.version)


@router.delete("/{name}/aliases/{alias}", status_code=204)
def delete_alias(services: Shared, caller: Admin, name: Name, alias: Alias) -> None:
    services.registry.delete_alias(name, alias, caller.name)
    services.warm.catch_up(name)
