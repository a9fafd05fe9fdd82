import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.app.backends import until
from tests.app.running import Server, is_alive
from ustar.app.control.warm import WarmPolicies
from ustar.models.policy import artifact

QUERY = {"t": 0, "x": [[1], [100]], "budget_ms": 0}


def publish(registry, name, content):
    policy, manifest = artifact.load(content)
    return registry.publish(name, content, manifest, policy.problem, "test")


def total(server, name, **labels):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return sum(s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items())


def one_client_for_each_process(server, stack):
    found, processes = {}, [server.process.pid, *server.family()]

    def find():
        client = httpx.Client(base_url=server.url, trust_env=False)
        port = client.get("/readyz").raise_for_status().extensions["network_stream"].get_extra_info("client_addr")[1]
        (pid,) = (p for p in processes if any(c.raddr[1:] == (port,) for c in psutil.Process(p).net_connections()))
        if found.setdefault(pid, client) is client:
            stack.callback(client.close)
        else:
            client.close()
        return len(found) == len(processes)

    until(find)
    return list(found.values())


def test_every_process_follows_an_alias_under_load_and_the_metrics_add_up(backend, local):
    registry = backend.registry()
    for _ in range(4):
        publish(registry, "swapped", local.slider())
    with Server(backend, "--processes", "2", "--no-worker") as server, ExitStack() as stack:
        (helper,) = until(server.family)
        clients, stopping = one_client_for_each_process(server, stack), threading.Event()
        seen = [[], []]

        def load(k):
            while not stopping.is_set():
                seen[k].append(
                    clients[k].post("/v1/policies/swapped/control", json=QUERY).raise_for_status().json()["version"]
                )

        with ThreadPoolExecutor(2) as threads:
            loads = [threads.submit(load, k) for k in range(2)]
            try:
                for version in (1, 2, 3, 1, 4):
                    server.client.put("/v1/policies/swapped/aliases/champion", json={"version": version})
                    until(lambda version=version: all(found[-1:] == [version] for found in seen), 20)
            finally:
                stopping.set()
        assert [future.result() for future in loads] == [None, None]
        for found in seen:
            assert [v for k, v in enumerate(found) if found[k - 1 : k] != [v]] == [1, 2, 3, 1, 4]
        count = sum(map(len, seen))
        until(lambda: total(server, "ustar_query_seconds_count", policy="swapped", door="http") == count, 5)
        assert [total(server, "ustar_states_total", status=status) for status in ("trusted", "untrusted")] == [
            count
        ] * 2
        os.kill(helper, signal.SIGKILL)
        (helper,) = until(lambda: [pid for pid in server.family() if pid != helper])
        assert until(lambda: total(server, "ustar_query_seconds_count")) == count
        server.process.kill()
        until(lambda: not is_alive(helper), 60)


@pytest.fixture
def registry(new_backend):
    return new_backend("sqlite").registry()


def test_the_cache_is_bounded_and_keeps_aliased_versions(registry, local):
    for _ in range(9):
        publish(registry, "many", local.slider())
    warm = WarmPolicies(registry, 4)
    assert not warm.is_settled
    warm.follow(registry.revision())
    until(lambda: warm.is_settled)
    champion = warm.by_ref["many"]
    for version in range(2, 10):
        assert warm.load(f"many@{version}").version == version
    assert set(warm.by_ref) == {"many", "many@champion", "many@7", "many@8", "many@9"}
    assert warm.load("many@1") is champion


def test_the_old_version_serves_until_the_new_is_compiled_and_others_do_not_wait(registry, local, monkeypatch):
    for name in ("slow", "slow", "other"):
        publish(registry, name, local.slider())
    warm, allowed, read = WarmPolicies(registry, 8), threading.Event(), registry.artifacts.get
    held = registry.find("slow@2").artifact
    monkeypatch.setattr(registry.artifacts, "get", lambda key: (key != held or allowed.wait(60)) and read(key))
    assert warm.load("slow").version == 1
    registry.set_alias("slow", "champion", 2, False, "test")
    warm.follow(registry.revision())
    time.sleep(0.2)
    assert (warm.load("slow").version, warm.load("other@1").version, warm.is_settled) == (1, 1, False)
    allowed.set()
    warm.catch_up("slow")
    assert warm.by_ref["slow"].version == 2


def test_a_damaged_file_stops_neither_the_start_nor_the_others(registry, local):
    for name in ("torn", "whole"):
        publish(registry, name, local.slider())
    registry.artifacts.put(registry.find("torn").artifact, local.slider()[:-50])
    warm = WarmPolicies(registry, 8)
    warm.follow(registry.revision())
    until(lambda: warm.is_settled)
    assert set(warm.by_ref) == {"whole", "whole@champion"}
    with pytest.raises(Exception, match="torn@1 is missing or damaged"):
        warm.load("torn")
