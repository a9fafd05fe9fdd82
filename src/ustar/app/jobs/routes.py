"""/v1/jobs, /v1/workers, and the evaluation of a version as a job."""

import asyncio
import hashlib
import json
import logging
from collections.abc import AsyncIterable, Callable
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse
from pydantic import Field, SkipValidation

from ustar.app import logs
from ustar.app.access.gate import TRAIN
from ustar.app.bodies import DocumentBody, described
from ustar.app.db.database import UNAVAILABLE
from ustar.app.db.pages import Cursor, Limit, newest_first
from ustar.app.db.tables import jobs
from ustar.app.errors import ApiError
from ustar.app.jobs.roll import live_workers
from ustar.app.jobs.routing import queue_for
from ustar.app.jobs.store import OPEN, Status, cancel_job, create_job, find_job, find_repeat
from ustar.app.jobs.views import Job, JobPage, Worker, WorkerList, show_jobs
from ustar.app.problems.store import find_document, store_problem
from ustar.app.registry.refs import resolve
from ustar.app.registry.routes import Ref
from ustar.app.services import Services, Shared
from ustar.models.document import read_document
from ustar.models.errors import InputError, show, within
from ustar.models.examples import examples
from ustar.models.problem import Problem, build_problem
from ustar.models.problem.schema import PolicyName, ProblemFile
from ustar.models.validation import Record
from ustar.solvers.catalogue import SOLVERS, choose
from ustar.solvers.verdict.report import EvaluationOptions

log = logging.getLogger(__name__)
router = APIRouter(tags=["jobs"], dependencies=[TRAIN])

IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="A request that repeats a key gets the job that it first made.")
]
_POLL_SECONDS = 0.2


class JobRequest(Record):
    problem: SkipValidation[ProblemFile | str] = Field(description="A problem, or a stored one's id.")
    solver: str = Field("auto", json_schema_extra={"enum": ["auto", *SOLVERS]})
    options: dict[str, Any] = Field(default_factory=dict)
    name: PolicyName | None = Field(None, description="Of the policy; the problem's by default.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto takes a GPU that the solver can use.")
    priority: int = Field(0, ge=-99, le=99, description="Higher goes first.")


def _submit(
    services: Services,
    response: Response,
    key: str | None,
    request: Any,
    fields: Callable[[sa.Connection], dict[str, Any]],
) -> Job:
    fingerprint = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
    with services.database.write() as connection:
        if not (row := find_repeat(connection, key, fingerprint)):
            most = services.settings.max_queued_jobs
            row = create_job(
                connection, most, idempotency_key=key or None, fingerprint=fingerprint, **fields(connection)
            )
            services.queue.enqueue(connection, row)
        (job,) = show_jobs(connection, [row])
    with logs.about(job=job.id):
        log.info("submitted")
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


def _problem_of(services: Services, source: Any) -> Problem:
    if not isinstance(source, str):
        return build_problem(source)
    with services.database.read() as connection:
        if document := find_document(connection, source):
            return build_problem(document)
    raise InputError.at("", f"found {show(source)}; expected a problem, or the id of a stored one")


def _earlier(connection: sa.Connection, ref: str, problem: Problem, solver: str) -> str:
    """The version to start from, by its number, so that the job does not depend on when it runs."""
    try:
        row = resolve(connection, ref)
    except ApiError as error:
        raise InputError.at("/options/from", str(error)) from None
    if row.solver != solver or row.manifest["options"].get("preset") == "paper":
        raise InputError.at("/options/from", f"{row.name}@{row.version} was not made by the default method of {solver}")
    if row.layout != problem.names:
        raise InputError.at("/options/from", f"{row.name}@{row.version} has other states, controls or parameters")
    return f"{row.name}@{row.version}"


@router.post(
    "/jobs",
    status_code=202,
    openapi_extra=described(
        JobRequest, {"problem": read_document(examples()["corridor"]), "options": {"time_limit": 10}}
    ),
)
def post_job(services: Shared, body: DocumentBody, response: Response, idempotency_key: IdempotencyKey = None) -> Job:
    """Solve a problem, and publish its policy as the next version of `name`."""
    request = JobRequest.read(read_document(body))
    with within("/problem"):
        problem = _problem_of(services, request.problem)
    solver, options, reason = choose(problem, request.solver, request.options)
    if request.device == "cuda" and not solver.uses_gpu:
        raise InputError.at("/device", f"found 'cuda', but {solver.name} runs on the CPU; expected 'auto' or 'cpu'")
    given = options.model_dump(exclude_none=True)
    job = {
        "kind": "train",
        "problem": problem.id,
        "solver": solver.name,
        "options": given,
        "name": request.name or problem.file.name,
    }

    def fields(connection: sa.Connection) -> dict[str, Any]:
        store_problem(connection, problem)
        earlier = (
            {} if options.earlier is None else {"from": _earlier(connection, options.earlier, problem, solver.name)}
        )
        queue = queue_for(connection, solver.name, request.device)
        placed = {"device": request.device, "queue": queue, "priority": request.priority}
        return job | placed | {"reason": reason, "options": given | earlier}

    return _submit(services, response, idempotency_key, job, fields)


@router.post("/policies/{ref}/evaluate", status_code=202, openapi_extra=described(EvaluationOptions, {"runs": 32}))
def evaluate(
    services: Shared, ref: Ref, body: DocumentBody, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    """Take a longer verdict. The job reports it; the version, which never changes, keeps its own."""
    options = EvaluationOptions.read(read_document(body) or {}).model_dump(exclude_none=True)
    row = services.registry.find(ref)
    job = {"kind": "evaluate", "problem": row.problem, "solver": row.solver, "name": row.name, "version": row.version}
    return _submit(services, response, idempotency_key, [ref, options], lambda _: job | {"options": options})


@router.get("/jobs")
def list_jobs(services: Shared, status: Status | None = None, limit: Limit = 50, cursor: Cursor = None) -> JobPage:
    """Newest first."""
    query = sa.select(jobs).where(jobs.c.status == status) if status else sa.select(jobs)
    with services.database.read() as connection:
        rows, after = newest_first(connection, query, jobs.c.number, limit, cursor)
        return JobPage(items=show_jobs(connection, rows), next=after)


@router.get("/jobs/{job_id}")
def get_job(services: Shared, job_id: str) -> Job:
    with services.database.read() as connection:
        (job,) = show_jobs(connection, [find_job(connection, job_id)])
    if job.status == "succeeded":
        services.warm.catch_up(job.name)  # whoever reads this may ask for name@latest next
    return job


@router.get("/jobs/{job_id}/curves")
def get_curves(services: Shared, job_id: str) -> dict[str, list[tuple[float, float]]]:
    """Each metric of the last attempt, as pairs of seconds and value."""
    with services.database.read() as connection:
        return dict(find_job(connection, job_id).progress.get("curves", {}))


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def stream_job(request: Request, services: Shared, job: Annotated[Job, Depends(get_job)]) -> AsyncIterable[Job]:
    """The job as it is now, then after each change, until it ends."""
    yield job
    while job.status in OPEN:
        await asyncio.sleep(_POLL_SECONDS)
        before = job
        try:
            services.keyring.identify(request.scope["headers"])
            job = await run_in_threadpool(get_job, services, job.id)
        except ApiError:
            return
        except UNAVAILABLE:
            continue
        if job != before:
            yield job


@router.post("/jobs/{job_id}/cancel")
def cancel(services: Shared, job_id: str) -> Job:
    """A cancelled job publishes nothing."""
    with services.database.write(alone=False) as connection:
        return show_jobs(connection, [cancel_job(connection, job_id)])[0]


@router.get("/workers")
def list_workers(services: Shared) -> WorkerList:
    """Those that are alive."""
    with services.database.read() as connection:
        running = connection.execute(sa.select(jobs.c.id, jobs.c.worker).where(jobs.c.status == "running")).all()
        rows = live_workers(connection)
    return WorkerList(
        items=[Worker(**row._asdict(), jobs=[job.id for job in running if job.worker == row.id]) for row in rows]
    )
