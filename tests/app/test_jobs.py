import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.running import ENDLESS, Server, is_alive, until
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
        ({}, "/problem"),
    ],
)
def test_a_refused_job_is_not_stored(client, request_, pointer):
    before = client.get("/v1/jobs").json()["items"]
    response = client.post("/v1/jobs", json=request_)
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)
    assert len(client.get("/v1/jobs").json()["items"]) == len(before)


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
    until(lambda: not is_alive(trainer), 30)
    after = server.train(SLIDER, name="after-cancel")
    assert client.post(f"/v1/jobs/{after['id']}/cancel").status_code == 409
    assert client.get("/v1/policies/cancelled@latest").status_code == 404


def test_a_crash_fails_that_job_with_its_cause_and_nothing_else(server, slider_file):
    doomed, next_in_line = server.submit(SLIDER, **ENDLESS), server.submit(SLIDER, name="after-crash")
    server.training(doomed)
    worker, trainer = server.family()
    os.kill(trainer, signal.SIGKILL)
    job = server.finished(doomed)
    assert (job["status"], job["policy"]) == ("failed", None)
    assert "SIGKILL" in job["error"]
    assert server.finished(next_in_line)["status"] == "succeeded"
    assert server.family()[0] == worker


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


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_everything_survives_a_restart(tmp_path, how):
    query = {"t": 0.5, "x": [1]}
    with Server(tmp_path) as server:
        server.train(SLIDER)
        before = server.client.post("/v1/policies/slider/control", json=query).json()
        running = server.submit(SLIDER, solver="neural-hjb", options={"steps": 400, "batch": 16})
        queued = server.submit(SLIDER)
        until(lambda: list((tmp_path / "data/artifacts").glob("checkpoints/*")))
        family = server.family()
        for pid in [server.process.pid, *family[: how == signal.SIGKILL]]:
            os.kill(pid, how)
        until(lambda: not any(map(is_alive, family)), 30)
    with Server(tmp_path) as server:
        assert server.client.post("/v1/policies/slider/control", json=query).json() == before
        assert {server.finished(job)["policy"]["version"] for job in (running, queued)} == {2, 3}
        until(lambda: not list((tmp_path / "data/artifacts").glob("checkpoints/*")), 30)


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
