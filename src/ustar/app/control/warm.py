"""Compiled policies in memory, so that a query touches no database."""

import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ustar.app.errors import ApiError
from ustar.app.registry.store import Registry
from ustar.models.policy import artifact
from ustar.models.policy.policy import Policy
from ustar.solvers.refinement import Refiner

_MOST_REFERENCES = 128


@dataclass(frozen=True)
class Warm:
    name: str
    version: int
    policy: Policy
    refiner: Refiner | None


class WarmPolicies:
    """`by_ref` may be read from any thread. The methods block, and belong off the event loop."""

    def __init__(self, registry: Registry) -> None:
        self.by_ref: dict[str, Warm] = {}
        self._by_artifact: WeakValueDictionary[str, Warm] = WeakValueDictionary()
        self._registry, self._revision, self._lock = registry, -1, threading.Lock()

    def load(self, ref: str) -> Warm:
        if warm := self.by_ref.get(ref):
            return warm
        with self._lock:
            self.by_ref[ref] = warm = self._fetch(ref)
            if len(self.by_ref) > _MOST_REFERENCES:
                del self.by_ref[next(iter(self.by_ref))]
            return warm

    def refresh(self) -> None:
        """Follow the registry. A reference serves its old version until the new one is compiled."""
        revision = self._registry.revision()
        if revision == self._revision:
            return
        with self._lock:
            for ref in list(self.by_ref):
                try:
                    self.by_ref[ref] = self._fetch(ref)
                except ApiError:
                    del self.by_ref[ref]
            self._revision = revision

    def _fetch(self, ref: str) -> Warm:
        row = self._registry.find(ref)
        if warm := self._by_artifact.get(row.artifact):
            return warm
        try:
            policy, _ = artifact.load(self._registry.artifacts.get(row.artifact))
        except (FileNotFoundError, ValueError) as error:
            raise ApiError(500, f"the stored file of {row.name}@{row.version} is missing or damaged") from error
        self._by_artifact[row.artifact] = warm = Warm(row.name, row.version, policy, Refiner.of(policy))
        return warm
