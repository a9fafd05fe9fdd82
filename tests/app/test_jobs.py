import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.backends import until
from tests.app.running import ENDLESS, QUICK, is_alive
from tests.helpers import CART, SLIDER
from ustar.models.policy import artifact


def test_a_job_streams_its_progress_and_ends_in_a_policy(client):
    problem = client.post("/v1/problems", json=CART).json()["id"]
    request = {"problem": problem, "solver": "neural-hjb", "name": "streamed", "options": {"steps": 60, "seed": 3}}
    response = client.post("/v1/jobs", json=request)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    with client.stream("GET", response.headers["Location"] + "/events") as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    fractions = [event["progress"]["fraction"] for event in events]
    assert fractions == sorted(fractions)
    assert any("median_cost" in event["progress"]["metrics"] for event in events)
    assert events[-1]["policy"] == {"name": "streamed", "version": 1, "grade": "good"}
    version = client.get("/v1/policies/streamed").json()
    assert (version["seed"], version["options"]["steps"], version["problem"]) == (3, 60, CART)
    assert version["verdict"] == events[-1]["verdict"]


@pytest.mark.parametrize(
    ("request_", "pointer"),
    [
        ({"problem": SLIDER | {"noise": {"x": 1}}, "solver": "ilqr"}, "/problem/noise"),
        ({"problem": SLIDER | {"running_cost": "w"}}, "/problem/running_cost"),
        ({"problem": "no-such-id"}, "/problem"),
        ({"problem": SLIDER, "solver": "neural"}, "/solver"),
        ({"problem": SLIDER, "options": {"time_limit": -1}}, "/options/time_limit"),
        ({"problem": SLIDER, "name": "a@1"}, "/name"),
        ({"problem": SLIDER, "solver": "lqr", "device": "cuda"}, "/device"),
        ({"problem": SLIDER, "priority": 100}, "/priority"),
        ({}, "/problem"),
    ],
)
def test_a_refused_job_is_not_stored(client, request_, pointer):
    before = client.get("/v1/jobs").json()["items"][:1]
    response = client.post("/v1/jobs", json=request_)
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)
    assert client.get("/v1/jobs").json()["items"][:1] == before


def test_cancel_idempotency_and_paging(server, client):
    running = server.submit(SLIDER, name="cancelled", **ENDLESS)
    server.training(running)
    trainer = server.family()[1]

    def post(name):
        return client.post("/v1/jobs", json={"problem": SLIDER, "name": name}, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as threads:
        (waiting,) = {response.json()["id"] for response in threads.map(post, ["cancelled"] * 6)}
    assert post("different").status_code == 409

    first = client.get("/v1/jobs", params={"limit": 1}).json()
    second = client.get("/v1/jobs", params={"limit": 1, "cursor": first["next"]}).json()
    assert [page["items"][0]["id"] for page in (first, second)] == [waiting, running]
    assert [job["id"] for job in client.get("/v1/jobs?status=queued").json()["items"]] == [waiting]

    for job in (waiting, running, running):
        assert client.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
    until(lambda: not is_alive(trainer), 2)
    after = server.train(SLIDER, name="after-cancel")
    assert client.post(f"/v1/jobs/{after['id']}/cancel").status_code == 409
    assert client.get("/v1/policies/cancelled@latest").status_code == 404


def test_a_higher_priority_goes_first(server, client):
    running = server.submit(SLIDER, **ENDLESS)
    server.training(running)
    queued = [server.submit(SLIDER, name="ranked", priority=priority, **QUICK) for priority in (-5, 0, 7, 0)]
    (worker,) = client.get("/v1/workers").json()["items"]
    assert (worker["device"], worker["jobs"], server.job(queued[0])["waiting"]) == ("cpu", [running], None)
    assert 'ustar_jobs{queue="cpu",status="queued"} 4.0' in client.get("/metrics").text
    client.post(f"/v1/jobs/{running}/cancel")
    assert [server.finished(job)["policy"]["version"] for job in queued] == [4, 2, 1, 3]


def test_a_solver_that_finds_nothing_fails_with_its_reason(server):
    job = server.finished(server.submit(CART | {"dynamics": {"q": "q", "v": "f"}, "horizon": "infinite"}))
    assert job["status"] == "failed"
    assert "cannot be stabilised" in job["error"]


def test_an_evaluation_reports_and_changes_nothing(server, client, slider_file):
    before = client.get("/v1/policies/slider").json()
    job = server.finished(client.post("/v1/policies/slider/evaluate", json={"runs": 150}).json()["id"])
    assert (job["kind"], job["verdict"]["starts"]["runs"], job["policy"]["version"]) == ("evaluate", 150, 1)
    assert job["verdict"]["starts"]["trusted"] > 0.9
    assert client.get("/v1/policies/slider").json() == before


def test_from_names_a_version_that_must_fit(server, client, slider_file):
    quick = {"steps": 5, "batch": 8}
    server.train(SLIDER, name="warm", solver="neural-hjb", options=quick | {"width": 7})
    job = server.train(SLIDER | {"terminal_cost": "5*x^2"}, name="warm", options=quick | {"from": "warm@latest"})
    assert (job["solver"], job["options"]["from"]) == ("neural-hjb", "warm@1")
    assert artifact.load(client.get("/v1/policies/warm@2/artifact").content)[0].tensors["own_output"].shape == (7,)
    for problem, source, cause in (
        (CART, "warm@1", "other states"),
        (SLIDER, "warm@9", "no version"),
        (SLIDER, "slider", "not made by"),
    ):
        (error,) = client.post("/v1/jobs", json={"problem": problem, "options": {"from": source}}).json()["errors"]
        assert error["pointer"] == "/options/from"
        assert cause in error["detail"]


def test_a_job_ends_with_the_solver_that_did_best(local):
    # Runs keep to a speck of the range, which no grid resolves.
    narrow = SLIDER | {
        "name": "rivals",
        "states": [{"name": "x", "range": [-1e4, 1e4]}],
        "controls": [{"name": "u", "bounds": [-50, 50]}],
        "running_cost": "x^2 + u^2",
        "horizon": "infinite",
    }
    job = local.client.post("/v1/jobs", json={"problem": narrow}).json()
    done = local.finished(job["id"])
    assert (job["solver"], done["solver"], done["options"], done["policy"]["grade"]) == (
        "ft-dp",
        "lqr",
        {"seed": 0},
        "good",
    )
    assert done["reason"].endswith("lqr was graded good")
    assert local.client.get(f"/v1/jobs/{job['id']}/curves").json()["residual"]
