import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def peer(local):
    local.slider(), local.docking()
    with triton.InferenceServerClient(local.url.removeprefix("http://")) as client:
        yield client


def inputs(binary=True, **arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def test_health_and_metadata(peer):
    assert (peer.is_server_live(), peer.is_server_ready()) == (True, True)
    assert peer.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    refs = [("slider", ""), ("docking", "1"), ("docking@latest", ""), ("docking", "9"), ("none", "")]
    assert [peer.is_model_ready(*ref) for ref in refs] == [True, True, True, False, False]
    described = peer.get_model_metadata("docking", "latest")
    assert described["versions"] == ["1"]
    assert {"name": "parameters.mass", "datatype": "FP64", "shape": [-1]} in described["inputs"]
    assert described["outputs"][0] == {"name": "u", "datatype": "FP64", "shape": [-1, 2]}


@pytest.mark.parametrize(("binary_in", "binary_out"), [(True, None), (False, True), (True, False), (False, False)])
@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_tensors_answer_as_json_does(peer, local, binary_in, binary_out, precision):
    random = np.random.default_rng(0)
    x, t, mass = (a.astype(precision) for a in (random.normal(size=(700, 4)), random.random((700, 1)), np.array([2.5])))
    options = {"budget_ms": 0, "hold": 0.1}
    query = {"t": t[:, 0].tolist(), "x": x.tolist(), "parameters": {"mass": 2.5}} | options
    expected = local.client.post("/v1/policies/docking@1/control", json=query).json()
    outputs = [
        triton.InferRequestedOutput(name, binary_out) for name in ("status", "u", "value") if binary_out is not None
    ]
    given = inputs(binary_in, t=t, x=x, **{"parameters.mass": mass})
    result = peer.infer("docking", given, "1", outputs, request_id="r1", parameters=options)
    assert [result.get_response()[key] for key in ("id", "model_name", "model_version")] == ["r1", "docking", "1"]
    assert [result.as_numpy(name).tolist() for name in ("u", "value")] == [expected["u"], expected["value"]]
    assert [("trusted", "refined", "untrusted", "infeasible")[k] for k in result.as_numpy("status")] == expected[
        "status"
    ]


def test_one_state_and_one_output(peer):
    given = inputs(t=np.array([0.25]), x=np.array([100]))
    result = peer.infer(
        "slider", given, outputs=[triton.InferRequestedOutput("status")], parameters={"budget_ms": 5000}
    )
    assert (result.as_numpy("status").tolist(), result.as_numpy("u")) == ([1], None)
    assert peer.infer("slider", given).as_numpy("u") == pytest.approx([-100], rel=0.01)


def test_errors_reach_the_client_with_their_cause(peer):
    t, x = np.zeros(1), np.ones((3, 1))
    for name, given, options, status, cause in [
        ("none", inputs(t=t, x=x), {}, "404", "no policy"),
        ("slider", inputs(t=t, x=x.T.copy()), {}, "400", "expected 1 numbers"),
        ("slider", inputs(t=t, x=x * np.nan), {}, "400", "finite"),
        ("slider", inputs(x=x), {}, "400", "'t' is required"),
        ("slider", inputs(t=t), {}, "400", "'x' is required"),
        ("slider", inputs(t=t, X=x), {}, "400", "did you mean 'x'"),
        ("slider", inputs(t=t, x=x > 0), {}, "400", "FP64"),
        ("slider", inputs(t=t, x=x), {"parameters": {"holdd": 1}}, "400", "did you mean 'hold'"),
        ("slider", inputs(t=t, x=x), {"request_compression_algorithm": "gzip"}, "415", "compressed"),
    ]:
        with pytest.raises(InferenceServerException, match=cause) as refused:
            peer.infer(name, given, **options)
        assert refused.value.status() == status


@pytest.mark.parametrize(
    ("shape", "size", "sent", "split"),
    [
        ([2, 1], 16, 8, None),
        ([2, 1], 16, 24, None),
        ([2, 1], 8, 8, None),
        ([2**31 - 1] * 2, 8, 8, None),
        ([1], 8, 8, "-3"),
        ([1], 8, 8, "9999"),
    ],
)
def test_sizes_that_do_not_add_up(peer, local, shape, size, sent, split):
    x = {"name": "x", "shape": shape, "datatype": "FP64", "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [x, {"name": "t", "shape": [1], "datatype": "FP64", "data": [0]}]}).encode()
    headers = {"Inference-Header-Content-Length": split or str(len(head))}
    assert local.client.post("/v2/models/slider/infer", content=head + bytes(sent), headers=headers).status_code == 400
