"""/v1/problems and /v1/examples."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel

from ustar.app.access.gate import TRAIN
from ustar.app.bodies import DocumentBody, QueryBody, described, json_response, read_json
from ustar.app.errors import ApiError
from ustar.app.problems.store import find_document, store_problem
from ustar.app.problems.summary import ProblemSummary, summarise
from ustar.app.services import Services, Shared
from ustar.models.document import read_document
from ustar.models.errors import show, unknown
from ustar.models.examples import examples
from ustar.models.problem import Problem, build_problem, read_problem
from ustar.models.problem.schema import ProblemFile
from ustar.models.requests.simulate import OpenLoopRequest, Simulation, simulate_open_loop

router = APIRouter(tags=["problems"], dependencies=[TRAIN])

_CORRIDOR = examples()["corridor"]
ProblemId = Annotated[str, Path(openapi_examples={"corridor": {"value": read_problem(_CORRIDOR).id}})]


class Example(BaseModel):
    name: str
    description: str
    text: str
    problem: dict[str, Any]


class ExampleList(BaseModel):
    items: list[Example]


def _stored(services: Services, problem_id: str) -> Problem:
    with services.database.read() as connection:
        document = find_document(connection, problem_id)
    if document is None:
        raise ApiError(404, f"no problem has the id {show(problem_id)}")
    return build_problem(document)


@router.post(
    "/problems",
    status_code=201,
    responses={200: {"model": ProblemSummary, "description": "It was already stored, or this was a dry run."}},
    openapi_extra=described(ProblemFile, read_document(_CORRIDOR), yaml=_CORRIDOR),
)
def post_problem(services: Shared, body: DocumentBody, response: Response, dry_run: bool = False) -> ProblemSummary:
    """Check a problem file, in YAML or JSON, and store it unless this is a dry run."""
    problem = read_problem(body)
    summary = summarise(problem)
    if dry_run:
        response.status_code = 200
        return summary
    with services.database.write() as connection:
        is_new = store_problem(connection, problem)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/v1/problems/{problem.id}"
    return summary


@router.get("/problems/{problem_id}")
def get_problem(services: Shared, problem_id: ProblemId) -> ProblemSummary:
    return summarise(_stored(services, problem_id))


@router.post(
    "/problems/{problem_id}/simulate",
    response_model=Simulation,
    openapi_extra=described(OpenLoopRequest, {"controls": [[2, 2, -2, 2]], "hold": 0.25}),
)
def simulate_problem(services: Shared, problem_id: ProblemId, body: QueryBody) -> Response:
    """Run the plant under given controls, to check a model before solving it."""
    return json_response(simulate_open_loop(_stored(services, problem_id), read_json(body)))


def _example(name: str) -> Example:
    document = read_document(examples()[name])
    return Example(name=name, description=document["description"], text=examples()[name], problem=document)


@router.get("/examples")
def list_examples() -> ExampleList:
    return ExampleList(items=[_example(name) for name in examples()])


@router.get("/examples/{name}", response_class=Response, responses={200: {"content": {"application/yaml": {}}}})
def get_example(name: Annotated[str, Path(openapi_examples={"corridor": {"value": "corridor"}})]) -> Response:
    """An example's problem file."""
    if name not in examples():
        raise ApiError(404, unknown("example", name, examples()))
    return Response(examples()[name], media_type="application/yaml")
