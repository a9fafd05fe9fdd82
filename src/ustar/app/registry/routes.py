"""/v1/policies: versions, aliases and artifacts."""

from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote

import sqlalchemy as sa
from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from ustar.app.bodies import ArtifactBody, DocumentBody, described, read_json
from ustar.app.db.tables import aliases, versions
from ustar.app.errors import ApiError
from ustar.app.problems.store import find_document
from ustar.app.registry.store import aliases_of, is_number, resolve, split
from ustar.app.services import Shared
from ustar.models.errors import InputError, show, within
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


class PolicySummary(BaseModel):
    name: str
    versions: list[VersionSummary]
    aliases: dict[str, int]


class PolicyPage(BaseModel):
    items: list[PolicySummary]
    next: str | None = Field(description="The cursor of the next page.")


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


@router.get("")
def list_policies(
    services: Shared, name: str | None = None, limit: Annotated[int, Query(ge=1, le=500)] = 50, cursor: str = ""
) -> PolicyPage:
    """Policies by name, with their versions and aliases."""
    query = sa.select(versions.c.name).distinct().where(versions.c.name > cursor).order_by(versions.c.name)
    columns = [versions.c[key] for key in ("name", *VersionSummary.model_fields)]
    with services.database.read() as connection:
        names = list(connection.scalars((query.where(versions.c.name == name) if name else query).limit(limit + 1)))
        page = {name: PolicySummary(name=name, versions=[], aliases={}) for name in names[:limit]}
        for row in connection.execute(
            sa.select(*columns).where(versions.c.name.in_(page)).order_by(versions.c.version)
        ):
            page[row.name].versions.append(VersionSummary.model_validate(row._asdict()))
        for row in connection.execute(sa.select(aliases).where(aliases.c.name.in_(page))):
            page[row.name].aliases[row.alias] = row.version
    return PolicyPage(items=list(page.values()), next=names[limit - 1] if len(names) > limit else None)


@router.get("/{ref}")
def get_version(services: Shared, ref: Ref) -> Version:
    with services.database.read() as connection:
        row = resolve(connection, ref)
        linked = {"aliases": aliases_of(connection, row), "problem": find_document(connection, row.problem)}
    return Version.model_validate(row.manifest | row.layout | row._asdict() | linked | {"problem_id": row.problem})


@router.delete("/{ref}", status_code=204)
def delete_version(
    services: Shared, ref: Annotated[str, Path(openapi_examples={"second": {"value": "corridor@2"}})]
) -> None:
    """Delete a version, named by its number, that no alias points to."""
    if not is_number(split(ref)[1]):
        raise ApiError(409, f"{show(ref)} is an alias, which can move; delete a version by its number")
    services.registry.delete(ref)
    services.warm.refresh()


@router.get("/{ref}/artifact", response_class=Response, responses={200: {"content": _ZIP}})
def download_version(services: Shared, ref: Ref) -> Response:
    """The version as one file."""
    row = services.registry.find(ref)
    disposition = f"attachment; filename*=UTF-8''{quote(f'{row.name}-{row.version}.zip', safe='')}"
    content = services.registry.artifacts.get(row.artifact)
    return Response(content, media_type="application/zip", headers={"Content-Disposition": disposition})


@router.post("/{name}/versions", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _ZIP}})
def upload_version(services: Shared, name: Name, body: ArtifactBody, response: Response) -> Version:
    """Store a downloaded file as the next version of `name`."""
    policy, manifest = artifact.load(body)
    if manifest.verdict is not None:
        with within("/verdict"):
            Verdict.read(manifest.verdict)
    ref = f"{name}@{services.registry.publish(name, body, manifest, policy.problem)}"
    services.warm.refresh()
    response.headers["Location"] = f"/v1/policies/{quote(ref, safe='@')}"
    return get_version(services, ref)


@router.put("/{name}/aliases/{alias}", openapi_extra=described(AliasRequest, {"version": 1}))
def put_alias(services: Shared, name: Name, alias: Alias, body: DocumentBody) -> AliasTarget:
    """Promote or roll back."""
    request = AliasRequest.read(read_json(body))
    if alias == "latest":
        raise InputError.at("/path/alias", "'latest' always means the highest version; choose another alias")
    services.warm.load(f"{name}@{request.version}")
    services.registry.set_alias(name, alias, request.version, request.force)
    services.warm.refresh()
    return AliasTarget(name=name, alias=alias, version=request.version)


@router.delete("/{name}/aliases/{alias}", status_code=204)
def delete_alias(services: Shared, name: Name, alias: Alias) -> None:
    services.registry.delete_alias(name, alias)
    services.warm.refresh()
