import json

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def opened(server, path, **options):
    return connect(f"{server.url.replace('http', 'ws')}/v1/policies/{path}", proxy=None, **options)


def ask(socket, frame):
    socket.send(json.dumps(frame) if isinstance(frame, dict) else frame)
    answer = socket.recv(60)
    return json.loads(answer) if isinstance(answer, str) else np.frombuffer(answer, "<f8")


def test_both_kinds_of_frame_answer_as_http_does(local):
    local.docking()
    random = np.random.default_rng(0)
    t, x, mass = random.uniform(0, 5, 900), random.normal(size=(900, 4)), random.uniform(1, 3, 900)
    query = {"t": t.tolist(), "x": x.tolist(), "parameters": {"mass": mass.tolist()}}
    expected = local.client.post("/v1/policies/docking@1/control", json=query | {"hold": 0.1, "budget_ms": 0}).json()
    numbers = [["trusted", "refined", "untrusted", "infeasible"].index(status) for status in expected["status"]]
    rows = np.column_stack([expected["u"], expected["value"], numbers])
    with opened(local, "docking@1/stream?parameters=mass&hold=0.1&budget_ms=0") as socket:
        assert ask(socket, query) == expected
        assert ask(socket, query | {"hold": 1})["u"] != expected["u"]
        for count in (1, 2, 900):
            assert (ask(socket, np.column_stack([t, x, mass])[:count].tobytes()) == rows[:count].ravel()).all()


def test_a_bad_frame_gets_an_error_and_the_socket_stays_open(local):
    local.slider()
    with opened(local, "slider/stream") as socket:
        for frame, pointer in [
            ("{", ""),
            ("", "/x"),
            ({"t": 0, "x": [1, 2]}, "/x"),
            ({"t": 0, "x": [1], "hols": 1}, "/hols"),
            (b"", ""),
            (np.zeros(3).tobytes(), ""),
            (np.array([0, np.nan]).tobytes(), "/x/0"),
            (np.array([0, 1, 0, np.inf]).tobytes(), "/x/1/0"),
            (np.array([np.nan, 1]).tobytes(), "/t"),
            (np.array([0, 1, 2.0, 1]).tobytes(), "/t/1"),
        ]:
            refusal = ask(socket, frame)
            assert (refusal["status"], refusal["errors"][0]["pointer"]) == (422, pointer)
        assert ask(socket, np.array([0.25, 1]).tobytes()) == pytest.approx([-1, 1, 0], rel=1e-4)
        assert ask(socket, {"t": 0.25, "x": [100], "budget_ms": 5000})["status"] == "refined"


def test_a_socket_keeps_its_version_when_the_alias_moves_and_the_version_goes(server, client, slider_file):
    for _ in range(2):
        client.post("/v1/policies/pinned/versions", content=slider_file)
    with opened(server, "pinned/stream") as socket:
        assert socket.response.headers["Ustar-Version"] == "1"
        client.put("/v1/policies/pinned/aliases/champion", json={"version": 2}).raise_for_status()
        client.delete("/v1/policies/pinned@1").raise_for_status()
        assert ask(socket, {"t": 0, "x": [1]})["version"] == 1
    with opened(server, "pinned/stream") as socket:
        assert ask(socket, {"t": 0, "x": [1]})["version"] == 2


@pytest.mark.parametrize(
    ("path", "origin", "status"),
    [
        ("nothing/stream", None, 404),
        ("slider/stream?parameters=mass", None, 422),
        ("slider/stream?hold=1e-30", None, 422),
        ("slider/stream?budget=1", None, 422),
        ("slider/stream", "https://example.org", 403),
    ],
)
def test_a_handshake_is_refused_with_its_cause(local, path, origin, status):
    local.slider()
    with pytest.raises(InvalidStatus) as refused:
        opened(local, path, origin=origin)
    assert json.loads(refused.value.response.body)["status"] == refused.value.response.status_code == status
