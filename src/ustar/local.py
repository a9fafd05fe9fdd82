"""A downloaded version in this process, with no server."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.export.files import export_c
from ustar.models.policy import artifact
from ustar.models.requests.control import DEFAULTS, QueryOptions, build_query, reply
from ustar.models.requests.simulate import simulate_policy
from ustar.solvers import warm_up
from ustar.solvers.refinement import Refiner, rows_to_refine
from ustar.solvers.scenarios import nominal


@dataclass(slots=True)
class Answer:
    """For many states, each part has an entry for each."""

    u: Floats
    value: Any
    status: Any
    values: Floats | None = None  # in a game, each agent's


class LocalPolicy:
    """It answers as the server does, and threads may share it. Bad input raises `InputError`, a `ValueError`."""

    def __init__(self, file: str | os.PathLike[str] | bytes) -> None:
        self._policy, self.manifest = artifact.load(file if isinstance(file, bytes) else Path(file).read_bytes())
        problem = self._policy.problem
        self.x, self.u, self.parameters = (problem.names[key] for key in ("x", "u", "parameters"))
        self.hold, self.verdict = self._policy.hold, self.manifest.verdict
        self._policy.control(nominal(problem), self.hold)
        self._refiner = Refiner.of(self._policy)
        if self._refiner:
            warm_up.refining(self._policy)

    def __repr__(self) -> str:
        grade = self.verdict["grade"] if self.verdict else "ungraded"
        return f"<policy for {self._policy.problem.file.name} by {self.manifest.solver}, {grade}>"

    def control(
        self, t: ArrayLike | None, x: ArrayLike, parameters: dict[str, ArrayLike] | None = None, **options: Any
    ) -> Answer:
        """The options are `hold`, `budget_ms` and `refine`."""
        began = clock()
        query = build_query(self._policy, t, x, parameters, QueryOptions.read(options) if options else DEFAULTS)
        answers = self._policy.control(query.cases, query.hold)
        if self._refiner and (rows := rows_to_refine(query, answers)):
            self._refiner.refine(query, answers, rows, began + query.budget, lambda found: found.enter(answers))
        return Answer(**reply(query, answers))

    def simulate(self, **request: Any) -> dict[str, Any]:
        """Closed-loop runs. It takes the fields of the `simulate` route, and its paths are arrays."""
        return simulate_policy(self._policy, request)

    def export(self, folder: str | os.PathLike[str], prefix: str | None = None) -> list[Path]:
        """Write the policy as C."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        texts = export_c(self._policy, self._policy.problem.file.name, self.manifest.checksum, prefix)
        for name, text in texts.items():
            Path(folder, name).write_text(text, "ascii")
        return [Path(folder, name) for name in texts]
