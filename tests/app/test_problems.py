import pytest

from tests.helpers import SLIDER
from ustar.models.examples import examples


def test_a_problem_is_stored_once_and_described(client):
    text = examples()["docking"].replace("name: docking", "name: stored-once")
    first, again = (client.post("/v1/problems", content=text) for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    summary = first.json()
    assert summary == again.json() == client.get(first.headers["Location"]).json()
    assert summary["dimensions"] == {"x": 4, "u": 2, "parameters": 3, "agents": 1}
    assert (summary["u"], summary["hold"]) == (["force[0]", "force[1]"], 0.02)


def test_every_example_is_listed_posts_and_simulates(client):
    listed = client.get("/v1/examples").json()["items"]
    assert [item["name"] for item in listed] == list(examples())
    for item in listed:
        summary = client.post("/v1/problems", content=client.get(f"/v1/examples/{item['name']}").content).json()
        assert summary["problem"]["name"] == item["name"]
        assert all(solver["applies"] != bool(solver["reasons"]) for solver in summary["solvers"].values())
        run = client.post(f"/v1/problems/{summary['id']}/simulate", json={"controls": [0] * len(summary["u"])}).json()
        assert run["cost"] == pytest.approx(sum(run["parts"].values()))


def test_a_fault_is_problem_details_with_pointer_and_column(client):
    response = client.post("/v1/problems", json=SLIDER | {"running_cost": "u^2 + xx"})
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    detail = "column 7: unknown name 'xx'; did you mean 'x'?"
    assert response.json()["errors"] == [{"pointer": "/running_cost", "detail": detail, "column": 7, "line": 1}]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v1/problems", b"", 422),
        ("POST", "/v1/problems", b"\xff\x00\x01", 422),
        ("POST", "/v1/problems", b"#" * 2**21, 413),
        ("GET", "/v1/problems/nothing", None, 404),
        ("GET", "/v1/examples/coridor", None, 404),
        ("GET", "/v1/jobs?limit=0", None, 422),
        ("GET", "/v1/jobs/nothing/events", None, 404),
        ("GET", "/v1/nothing", None, 404),
        ("PUT", "/v1/problems", None, 405),
    ],
    ids=lambda value: str(value)[:20],
)
def test_every_error_is_problem_details(client, method, path, body, status):
    response = client.request(method, path, content=body)
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"


@pytest.mark.parametrize(
    "header", [{"Host": "example.com"}, {"Origin": "https://localhost.example.com"}, {"Origin": "null"}]
)
def test_a_foreign_web_page_is_refused(client, header):
    assert client.get("/v1/jobs", headers=header).status_code == 403
    assert client.get("/v1/jobs", headers={"Origin": "http://localhost:3000"}).status_code == 200


def test_a_dry_run_stores_nothing_and_says_what_auto_takes(client):
    response = client.post("/v1/problems?dry_run=true", json=SLIDER | {"name": "dry"})
    assert (response.status_code, response.json()["auto"]["solver"]) == (200, "lqr")
    assert client.get(f"/v1/problems/{response.json()['id']}").status_code == 404
