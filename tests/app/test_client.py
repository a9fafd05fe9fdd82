import asyncio
import subprocess
from dataclasses import astuple

import numpy as np
import pytest
import yaml

from tests.app.backends import program
from tests.app.running import ENDLESS
from tests.helpers import CART, SLIDER
from ustar_client import ApiError, AsyncClient, Client, JobError, UnreachableError


@pytest.fixture
def ustar(local):
    local.slider()
    with Client(local.url) as client:
        yield client


def test_from_a_file_to_c(ustar, tmp_path, capsys):
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(SLIDER | {"name": "für.dich"}, allow_unicode=True), "utf-8")
    first = ustar.train(tmp_path / "p.yaml")
    assert (first.ref, first.verdict["grade"]) == ("für.dich@1", "good")
    assert "100%" in capsys.readouterr().err
    seen = []
    weak = SLIDER | {"controls": [{"name": "u", "bounds": np.array([-0.3, 0.3])}]}
    second = ustar.train(weak, "ilqr", name="für.dich", progress=seen.append)
    assert seen[-1] == second == ustar.jobs(limit=1)[0]
    assert [result["starts"]["gap"] > 0.5 for result in ustar.compare(first.ref, second.ref, runs=8)] == [False, True]
    assert ustar.promote("für.dich@latest")["version"] == 2
    assert ustar.control("für.dich", 0.25, [1]).u == pytest.approx([-0.3])
    ustar.promote(first.ref)
    assert ustar.upload("für.dich", ustar.download(second.ref, tmp_path / "2.zip"))["version"] == 3
    ustar.delete(second.ref)
    assert [item["version"] for item in ustar.policies("für.dich")[0]["versions"]] == [1, 3]
    source, _, check = ustar.export("für.dich", tmp_path / "c")
    subprocess.run(
        [program("gcc", "gcc"), "-Wall", "-Werror", source, check, "-lm", "-o", tmp_path / "check"], check=True
    )
    assert subprocess.check_output(tmp_path / "check") == b"96 of 96 cases agree with the server\n"


def test_queries_streams_and_runs(ustar, local):
    local.docking()
    x, parameters = np.random.default_rng(0).normal(size=(4, 30)).T, {"mass": np.linspace(1, 3, 30)}
    many = ustar.control("docking@1", np.float32(1), x, parameters, budget_ms=0)
    with ustar.stream("docking@1", ["mass"], budget_ms=0) as stream:
        assert all(map(np.array_equal, astuple(stream.control(1, x, parameters)), astuple(many)))
        for one in (
            stream.control(1, x[0], {"mass": 1}),
            ustar.control("docking@1", 1, x[0], {"mass": 1}, budget_ms=0),
        ):
            assert (*one.u, one.value, one.status, one.version) == (*many.u[0], many.value[0], many.status[0], 1)
        with pytest.raises(ValueError, match="expected 4 numbers"):
            stream.control(1, np.zeros(10), {"mass": 1})
        with pytest.raises(ApiError, match="expected 0 to"):
            stream.control(99, x[0], {"mass": 1})
        assert stream.control(1, x[0], {"mass": 1}).value == many.value[0]
    run = ustar.simulate("slider", shocks=[(0.75, np.array([0.6]))])
    assert (run.x.shape, run.u.shape, run.cost) == ((201, 1), (200, 1), pytest.approx(2.48, rel=1e-4))
    assert [run.cost for run in ustar.simulate_many("slider", [0, 0.75], [[1], [2]])] == pytest.approx(
        [0.8, 8], rel=1e-4
    )
    assert ustar.plan("slider", 0.75, [2]).cost == pytest.approx(8, rel=1e-3)
    grid = ustar.slice("slider", {"t": (0.25, 0.75, 2), "x": (0, 2, 3)}, fields=["value", "status", "margin"])
    assert grid["value"] == pytest.approx(np.array([[0, 1, 4], [0, 2, 8]]), abs=1e-3)
    assert (grid["status"][0, 1], grid["margin"]) == ("trusted", None)


def test_a_game_gives_each_agents_value_through_every_door(ustar, tmp_path):
    job = ustar.train(ustar.examples()["crossing"], progress=False)
    assert (job.solver, len(job.verdict["game"]["starts"]["costs"])) == ("nash", 2)
    x = [-24, 10, -27, 10]
    one, many = (
        ustar.control(job.ref, 0, x, budget_ms=0),
        ustar.control(job.ref, 0, [x, x], budget_ms=5000, refine="always"),
    )
    assert one.values.sum() == pytest.approx(one.value)
    assert list(many.status) == ["refined"] * 2
    assert many.values == pytest.approx(np.tile(one.values, (2, 1)), rel=0.01)
    assert len(ustar.export(job.ref, tmp_path)) == 3


def test_errors_carry_their_cause(ustar):
    with pytest.raises(ApiError) as refused:
        ustar.check(ustar.examples()["corridor"] | {"running_cost": "w"})
    assert (refused.value.status, refused.value.errors[0]["pointer"]) == (422, "/running_cost")
    for ref in ("../jobs", "..", "a?b#c"):
        with pytest.raises(ApiError) as refused:
            ustar.version(ref)
        assert refused.value.status == 404
    with pytest.raises(ApiError, match="no policy"), ustar.stream("none"):
        pass
    with pytest.raises(JobError, match="cannot be stabilised"):
        ustar.train(CART | {"dynamics": {"q": "q", "v": "f"}, "horizon": "infinite"}, progress=False)
    job = ustar.submit(SLIDER, **ENDLESS)
    with pytest.raises(TimeoutError):
        ustar.wait(job, timeout=0.1)
    with pytest.raises(JobError, match="cancelled"):
        ustar.wait(ustar.cancel(job))


def test_the_async_client_and_an_interrupted_stream(ustar, local):
    async def session():
        async with AsyncClient(local.url) as client:
            job = await client.train(SLIDER, name="awaited", progress=False)
            answers = await asyncio.gather(*(client.control(job.ref, 0.25, [x]) for x in (1, 0.5)))
            async with client.stream(job.ref, budget_ms=300) as stream:
                answers += await asyncio.gather(*(stream.control(0.25, [x]) for x in (1, 0.5)))
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(stream.control(0, np.full((5000, 1), 50)), 0.05)
                with pytest.raises(UnreachableError, match="interrupted"):
                    await stream.control(0.25, [1])
        return [answer.u[0] for answer in answers]

    assert asyncio.run(session()) == pytest.approx([-1, -0.5] * 2, rel=1e-4)
