"""Compiled policies in memory, so that a query touches no database."""

import logging
import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property

from ustar.app.db.database import Row
from ustar.app.errors import ApiError
from ustar.app.registry.refs import is_alias, split
from ustar.app.registry.store import Registry
from ustar.models.compiled.clock import clock
from ustar.models.policy import artifact
from ustar.models.policy.policy import Policy
from ustar.solvers.baselines.replanning import Baseline
from ustar.solvers.refinement import Refiner
from ustar.solvers.scenarios import nominal

log = logging.getLogger(__name__)

_MOST_BYTES = 2 << 30  # of the warm versions' files
_ALIASED_SHARE = 0.75  # of the room, from which no other version can push an aliased one
_REFERENCES_EACH = 8
_RETRY_SECONDS = 5.0


@dataclass
class Warm:
    name: str
    version: int
    policy: Policy
    checksum: str
    refiner: Refiner | None
    used: float = 0.0  # on the `clock`

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.policy)


@dataclass
class _Load:
    row: Row
    future: Future[Warm]
    is_awaited: bool
    begun: float = field(default_factory=clock)

    @property
    def has_failed(self) -> bool:
        return self.future.done() and (self.future.cancelled() or self.future.exception() is not None)

    @property
    def warm(self) -> Warm | None:
        return self.future.result() if self.future.done() and not self.has_failed else None

    @property
    def used(self) -> float:
        return max(self.begun, warm.used if (warm := self.warm) else -math.inf)


class WarmPolicies:
    """`by_ref` may be read from any thread. The methods block, and belong off the event loop.

    A reference serves its old version until the new one is compiled.
    """

    def __init__(self, registry: Registry, most: int) -> None:
        self.by_ref: dict[str, Warm] = {}
        self._targets: dict[str, str] = {}  # each reference's artifact, by the registry
        self._loads: dict[str, _Load] = {}  # by artifact
        self._registry, self._most, self._revision, self._lock = registry, most, -1, threading.RLock()
        # What is only expected must not hold up what somebody waits for.
        self._awaited, self._ahead = ThreadPoolExecutor(4, "load"), ThreadPoolExecutor(1, "load-ahead")

    @property
    def is_settled(self) -> bool:
        with self._lock:
            self._install()
            return self._revision >= 0 and all(load.future.done() for load in self._loads.values())

    def load(self, ref: str) -> Warm:
        if not (warm := self.by_ref.get(ref)):
            with self._lock:
                future = self._aim(ref, self._registry.find(ref), is_awaited=True)
            warm = future.result()
            self._install()
        warm.used = clock()
        return warm

    def catch_up(self, name: str) -> None:
        """Return once the references to a policy answer as the registry has them now."""
        with self._lock:
            self.follow(self._registry.revision())
            futures = [self._loads[self._targets[ref]].future for ref in self.by_ref if split(ref)[0] == name]
        wait(futures)
        self._install()

    def follow(self, revision: int) -> None:
        with self._lock:
            if revision > self._revision:
                self._retarget()
                self._revision = revision
            for ref, key in list(self._targets.items()):
                load = self._loads.get(key) if is_alias(ref) or ref in self.by_ref else None
                if load and load.has_failed and clock() - load.begun > _RETRY_SECONDS:
                    self._aim(ref, load.row, is_awaited=False)

    def close(self) -> None:
        self._ahead.shutdown(wait=False, cancel_futures=True)

    def _retarget(self) -> None:
        changed = self._registry.changed_since(self._revision)
        served = [ref for ref in self._targets if split(ref)[0] in changed]
        aliased = self._registry.aliased(self._revision, int(_ALIASED_SHARE * self._most))
        # The newest version of a policy in use is the next to be promoted.
        in_use = {warm.name for warm in self.by_ref.values() if warm.used}
        for ref in dict.fromkeys([*served, *aliased, *(f"{name}@latest" for name in in_use & changed)]):
            try:
                self._aim(ref, aliased.get(ref) or self._registry.find(ref), is_awaited=ref in self.by_ref)
            except ApiError:
                self._forget(ref)
        self._install()

    def _aim(self, ref: str, row: Row, is_awaited: bool) -> Future[Warm]:
        self._targets[ref], load = row.artifact, self._loads.get(row.artifact)
        if not load or load.has_failed or (is_awaited and not load.is_awaited and load.future.cancel()):
            future = (self._awaited if is_awaited else self._ahead).submit(self._compile, row)
            self._targets[ref], self._loads[row.artifact] = row.artifact, (load := _Load(row, future, is_awaited))
            future.add_done_callback(lambda _: self._install())
        return load.future

    def _forget(self, ref: str) -> None:
        self._targets.pop(ref, None)
        self.by_ref.pop(ref, None)

    def _install(self) -> None:
        """Serve what is compiled, and drop what there is no room for."""
        with self._lock:
            recent = sorted(self._loads, key=lambda key: -self._loads[key].used)
            aliased = {key for ref, key in self._targets.items() if is_alias(ref)}
            first = [key for key in recent if key in aliased][: int(_ALIASED_SHARE * self._most)]
            room = _MOST_BYTES
            for rank, key in enumerate(dict.fromkeys([*first, *recent])):
                if ((room := room - self._loads[key].row.size) < 0 and rank) or rank >= self._most:
                    del self._loads[key]
            spare = len(self._targets) - _REFERENCES_EACH * self._most
            for rank, ref in enumerate(sorted(self._targets, key=is_alias)):
                if rank < spare or not (load := self._loads.get(self._targets[ref])):
                    self._forget(ref)
                elif warm := load.warm:
                    self.by_ref[ref] = warm

    def _compile(self, row: Row) -> Warm:
        try:
            policy, manifest = artifact.load(self._registry.artifacts.get(row.artifact))
        except (FileNotFoundError, ValueError) as error:
            log.error("cannot load %s@%s: %s", row.name, row.version, error)
            raise ApiError(500, f"the stored file of {row.name}@{row.version} is missing or damaged") from None
        policy.control(nominal(policy.problem), policy.hold)
        return Warm(row.name, row.version, policy, manifest.checksum, Refiner.of(policy))
