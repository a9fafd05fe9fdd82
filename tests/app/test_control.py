import math
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from tests.helpers import SLIDER

pytestmark = pytest.mark.usefixtures("slider_file")


@pytest.fixture
def kind():
    """Queries touch no database."""
    return "sqlite"


@pytest.fixture
def docking(server):
    server.docking()
    return lambda **query: server.client.post("/v1/policies/docking@latest/control", json=query)


def ask(client, **query):
    return client.post("/v1/policies/slider/control", json=query).json()


def test_one_state_and_many(client):
    assert ask(client, t=0.25, x=[1]) == {
        "u": [pytest.approx(-1, rel=1e-4)],
        "value": pytest.approx(1, rel=1e-4),
        "status": "trusted",
        "version": 1,
    }
    answer = ask(client, t=[0.25, 1 + 1e-9], x=[[1], [100]], budget_ms=0)
    assert np.ravel(answer["u"]) == pytest.approx([-1, -400], rel=1e-4)
    assert answer["status"] == ["trusted", "untrusted"]
    assert ask(client, t=0, x=[[1]])["status"] == ["trusted"]


def test_the_budget_goes_to_untrusted_states_unless_asked(client):
    query = {"t": 0.25, "x": [[1], [100]], "budget_ms": 5000}
    assert ask(client, **query)["status"] == ["trusted", "refined"]
    assert ask(client, **query, refine="always")["status"] == ["refined", "refined"]


def test_a_long_refinement_does_not_hold_up_other_queries(client):
    slow = threading.Thread(target=lambda: ask(client, t=0, x=[[50]] * 20_000, budget_ms=3000))
    slow.start()
    time.sleep(0.5)
    statuses = [ask(client, t=0, x=[1])["status"] for _ in range(20)]
    assert slow.is_alive()
    slow.join()
    assert statuses == ["trusted"] * 20


def test_rows_do_not_depend_on_each_other(docking):
    random = np.random.default_rng(0)
    t, x, mass = (
        random.uniform(0, 5, 300).tolist(),
        random.normal(size=(300, 4)).tolist(),
        random.uniform(1, 3, 300).tolist(),
    )
    batch = docking(t=t, x=x, parameters={"mass": mass, "goal_x": 1}, budget_ms=0).json()
    for k in (0, 150, 299):
        single = docking(t=t[k], x=x[k], parameters={"mass": mass[k], "goal_x": 1}, budget_ms=0).json()
        assert [single[key] for key in ("u", "value", "status")] == [batch[key][k] for key in ("u", "value", "status")]


@pytest.mark.parametrize("size", [1e6, 1e155, 1.7e308])
def test_any_finite_state_gets_a_finite_control_within_bounds(docking, client, size):
    answer = docking(t=1, x=[[size, -size, size, 0], [0, 0, -size, size]]).json()
    assert (np.abs(answer["u"]) <= 3).all()
    assert np.isfinite(answer["value"]).all()
    assert "trusted" not in answer["status"]
    assert -math.inf < ask(client, t=0, x=[size])["u"][0] < 0


@pytest.mark.parametrize(
    ("query", "pointer"),
    [
        ({"t": None}, "/t"),
        ({"t": 5.01}, "/t"),
        ({"t": True}, "/t"),
        ({"t": [0, 1]}, "/t"),
        ({"t": [0, -1], "x": [[0] * 4] * 2}, "/t/1"),
        ({"x": [0, 0, 0]}, "/x"),
        ({"x": []}, "/x"),
        ({"x": [0, 0, "1", 0]}, "/x/2"),
        ({"x": [0, None, 0, 0]}, "/x/1"),
        ({"x": [0.5, True, 0, 0]}, "/x/1"),
        ({"x": [[0] * 4, [0, 0, True, 0]]}, "/x/1/2"),
        ({"x": [[[0] * 4]]}, "/x"),
        ({"x": [[0] * 4, [0] * 3]}, "/x/1"),
        ({"x": [[0] * 4, [0, 0, 0, {}]]}, "/x/1/3"),
        ({"parameters": {"mas": 1}}, "/parameters/mas"),
        ({"hold": 0}, "/hold"),
        ({"hold": 1e-300}, "/hold"),
        ({"budget_ms": 10_001}, "/budget_ms"),
        ({"refine": "never"}, "/refine"),
        ({"budget": 1}, "/budget"),
    ],
)
def test_a_bad_query_is_pointed_at(docking, query, pointer):
    response = docking(**{"t": 0, "x": [0] * 4} | query)
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)


@pytest.mark.parametrize("body", ['{"t": 0, "x": [NaN]}', '{"t": 0, "x": [1e999]}', "[1]", "{", "[" * 5000])
def test_a_body_that_is_not_a_query(client, body):
    assert client.post("/v1/policies/slider/control", content=body).status_code == 422


def test_simulate_one_run_and_many(client):
    run = client.post("/v1/policies/slider/simulate", json={"shocks": [{"t": 0.75, "dx": [0.6]}]}).json()
    assert (len(run["t"]), len(run["x"]), len(run["u"]), run["x"][150]) == (201, 201, 200, [pytest.approx(1, rel=1e-4)])
    assert run["cost"] == pytest.approx(0.75 * 0.64 + 2, rel=1e-4)
    assert run["parts"]["terminal"] == pytest.approx(1, rel=1e-3)
    runs = client.post("/v1/policies/slider/simulate", json={"t": [0, 0.75], "x": [[1], [2]], "hold": 0.05}).json()
    assert runs["cost"] == pytest.approx([0.8, 8], rel=1e-4)
    assert [len(t) for t in runs["t"]] == [21, 6]


def test_simulate_a_plant_that_differs_from_the_model(server, client):
    server.train(SLIDER | {"name": "mismatch", "constants": {"k": 1}, "dynamics": {"x": "k*u"}, "noise": {"x": 0.1}})

    def run(**request):
        return client.post("/v1/policies/mismatch@1/simulate", json={"noise": False} | request).json()

    assert run(constants={"k": 0.5})["x"][-1] == pytest.approx([0.2**0.5], rel=0.01)
    assert run(delay=2)["x"][-1] == [1]
    assert run(noise=True, seed=1) == run(noise=True, seed=1) != run(noise=True, seed=2)
    assert run(constants={"kk": 2})["errors"][0]["pointer"] == "/constants/kk"
    assert run(shocks=[{"t": 2, "dx": [1]}])["errors"][0]["pointer"] == "/shocks/0/t"
    assert "limit" in run(hold=1e-8)["detail"]


def test_versions_are_compared(server, client, docking):
    server.train(SLIDER | {"controls": [{"name": "u", "bounds": [-0.3, 0.3]}]}, name="weak", solver="ilqr")
    best, weak = client.post("/v1/comparisons", json={"policies": ["slider", "weak@latest"]}).json()["results"]
    assert (best["policy"], best["starts"]["gap"], weak["policy"]) == ("slider@1", 0, "weak@1")
    assert weak["starts"]["gap"] > 0.5
    assert client.post("/v1/comparisons", json={"policies": ["slider", "docking@latest"]}).status_code == 422


def test_the_api_never_imports_torch(server, docking):
    script = """
import sys
from fastapi.testclient import TestClient
from ustar.app.api import create_app
from ustar.app.services import Services
from ustar.app.settings import Settings
from ustar.models.examples import examples

client = TestClient(create_app(Services(Settings())), "http://localhost")
query = {"t": 0, "x": [1, 1, 0, 0]}
assert client.post("/v1/problems", content=examples()["corridor"]).json()["solvers"]["neural-hjb"]["applies"]
for door in ("control", "simulate"):
    assert client.post(f"/v1/policies/docking@latest/{door}", json=query).is_success
assert client.post("/v1/policies/docking@latest/control", json=query | {"refine": "always"}).is_success
assert client.get("/v1/policies/docking@latest/export").is_success
file = client.get("/v1/policies/docking@latest/artifact").content
assert client.post("/v1/policies/untorched/versions", content=file).is_success
print("torch" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=server.folder,
        env=server.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.strip() == "False", done.stderr
