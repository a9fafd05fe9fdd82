"""What a verdict says, and the rule that grades it."""

from typing import Literal, get_args

from pydantic import Field

from ustar.models.validation import Record
from ustar.solvers.interface import Options

Grade = Literal["good", "fair", "poor"]
GRADES: tuple[Grade, ...] = get_args(Grade)

# The most that is still good, and still fair.
_GAP = {"starts": (0.05, 0.25), "shocks": (0.10, 0.50)}
_GAIN = {"starts": (0.005, 0.05), "shocks": (0.02, 0.20)}
_VALUE_ERROR = (0.10, 0.50)
_LOSS_TO_BASELINE = (0.005, 0.10)
_TRUSTED = 0.85  # the least share of starts for a good policy


class EvaluationOptions(Options):
    runs: int = Field(256, ge=2, le=4000, description="Starts, and as many shocks.")


class Group(Record):
    """Means over one kind of case. A cost is null if some run had no finite one."""

    runs: int
    cost: float | None = None
    compared: int = Field(0, description="Runs with both a finite cost and a reference; gaps are over these.")
    reference_cost: float | None = None
    gap: float | None = Field(None, description="The mean cost over the mean reference cost, less one.")
    gap_error: float | None = Field(None, description="Half the width of the gap's 95% interval.")
    worst_gap: float | None = None
    zero_control_cost: float | None = None
    lqr_cost: float | None = None
    loss_to_baseline: float = Field(0.0, description="How much dearer than the better baseline, beyond chance.")
    breaches: int = 0
    diverged: int = 0
    unfinished: int = Field(0, description="Runs that diverged, or never reached a stop that they need.")
    value_error: float | None = Field(None, description="The mean error of `value`, over the mean realised cost.")
    trusted: float = Field(0.0, description="The share of cases whose status is trusted.")


class Plays(Record):
    """Means over one kind of case, in each of which a game was solved again, as a query with a budget does."""

    runs: int
    solved: float = Field(
        0.0, description="The share in which that found an equilibrium; the stored gains play the rest."
    )
    costs: list[float] = Field(default_factory=list, description="Each agent's.")
    gains: list[float] = Field(default_factory=list, description="The share of its cost that each could gain alone.")
    worst_gain: float | None = None
    cooperative_cost: float | None = Field(None, description="The least sum of the agents' costs.")
    cooperative_ratio: float | None = Field(None, description="The sum of `costs` over that, if it is positive.")


class Verdict(Record):
    grade: Grade
    reasons: list[str]
    reference: str = Field(description="What the gaps are measured against, or why there are none.")
    starts: Group
    shocks: Group
    game: dict[str, Plays] | None = Field(None, description="Of a game, for `starts` and `shocks`.")
    infeasible_cases: int = Field(description="Draws left out because no control could keep the constraints.")
    query_microseconds: float
    seconds: float

    @property
    def runs_well(self) -> bool:
        """Whether it is good on every count but the share that is trusted."""
        groups = {"starts": self.starts.model_copy(update={"trusted": 1.0}), "shocks": self.shocks}
        return grade(groups, self.game)[0] == "good"


def grade(groups: dict[str, Group], game: dict[str, Plays] | None = None) -> tuple[Grade, list[str]]:
    """The worst mark on any count, and the counts that earned it or, if good, all of them."""
    marks: list[tuple[int, str]] = []

    def mark(figure: float, limits: tuple[float, float], text: str) -> None:
        marks.append((sum(figure > limit for limit in limits), text))

    for name, group in groups.items():
        if group.unfinished:
            marks.append((2, f"{group.unfinished} of {group.runs} runs from {name} diverged or never finished"))
        if group.breaches:
            marks.append((2, f"{group.breaches} of {group.runs} runs from {name} broke a constraint"))
        if group.loss_to_baseline > _LOSS_TO_BASELINE[0]:
            mark(
                group.loss_to_baseline,
                _LOSS_TO_BASELINE,
                f"a simple baseline is {group.loss_to_baseline:.1%} cheaper on {name}",
            )
        if game:
            gain = max(game[name].gains, default=0.0)
            mark(gain, _GAIN[name], f"an agent gains {gain:.2%} by deviating on {name}")
        elif group.gap is not None:
            mark(group.gap, _GAP[name], f"the gap on {name} is {group.gap:.1%}")
        elif group.value_error is not None:
            mark(
                group.value_error,
                _VALUE_ERROR,
                f"with no reference, the value is {group.value_error:.1%} off on {name}",
            )
    if groups["starts"].trusted < _TRUSTED and not game:
        marks.append((1, f"only {groups['starts'].trusted:.0%} of starts are trusted"))
    if not groups["starts"].runs:
        marks.append((2, "no control can keep the constraints from any start"))
    worst = max(level for level, _ in marks) if marks else 2
    return GRADES[worst], [text for level, text in marks if level or not worst]
