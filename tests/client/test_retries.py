import httpx
import pytest

from ustar_client import ApiError, Client, UnreachableError

ANSWER = {"id": "1", "name": "p", "version": 1, "u": [0], "value": 0, "status": "queued", "solver": "lqr"}
ANSWER |= dict.fromkeys(("error", "waiting", "policy", "progress", "verdict"))
UNSENT, LOST = httpx.ConnectError("refused"), httpx.ReadError("reset")


def attempts(action, path, *faults):
    """The requests to a path whose first ones meet these faults, and whether the action succeeded."""
    seen = []

    def serve(request):
        if request.url.path.endswith(path):
            seen.append(request)
            if isinstance(fault := (*faults, 200)[len(seen) - 1], Exception):
                raise fault
            return httpx.Response(fault, json=ANSWER)
        return httpx.Response(200, json=ANSWER)

    client = Client("127.0.0.1:1")
    client._http = httpx.Client(base_url=client.url, transport=httpx.MockTransport(serve))
    try:
        action(client)
    except (ApiError, UnreachableError):
        return seen, False
    return seen, True


@pytest.mark.parametrize(
    ("action", "path", "faults", "count", "succeeds"),
    [
        (lambda client: client.job("1"), "/1", [LOST, 503], 3, True),
        (lambda client: client.job("1"), "/1", [500], 1, False),
        (lambda client: client.submit({}), "/jobs", [429], 1, False),
        (lambda client: client.promote("p@1"), "/champion", [UNSENT], 2, True),
        (lambda client: client.promote("p@1"), "/champion", [LOST], 1, False),
        (lambda client: client.delete("p@1"), "@1", [504], 1, False),
        (lambda client: client.upload("p", __file__), "/versions", [httpx.ReadTimeout("")], 1, False),
        (lambda client: client.control("p", 0, [1]), "/control", [LOST], 2, True),
        (lambda client: client.control("p", 0, [1]), "/control", [LOST, LOST], 2, False),
        (lambda client: client.control("p", 0, [1]), "/control", [httpx.ReadTimeout("")], 1, False),
    ],
)
def test_only_what_is_safe_is_repeated(action, path, faults, count, succeeds):
    seen, succeeded = attempts(action, path, *faults)
    assert (len(seen), succeeded) == (count, succeeds)


def test_a_repeated_submission_carries_one_key_and_the_next_another():
    seen, _ = attempts(lambda client: (client.submit({}), client.submit({})), "/jobs", LOST, 200)
    first, again, other = (request.headers["Idempotency-Key"] for request in seen)
    assert first == again != other
