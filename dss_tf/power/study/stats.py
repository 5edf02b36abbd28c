"""What a study cost, for the power flow and the optimal power flow alike."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StudyStats:
    """Those of the batches add up to the study's. Seconds are summed over threads and ranks."""

    cases: int = 0
    started_from: dict[str, int] = field(default_factory=dict)  # Cases, by start.
    finished_by: dict[str, int] = field(default_factory=dict)  # Cases, by method.
    iterations: int = 0
    learning_seconds: float = 0.0  # Fitting the starts, and trying them against each other.
    prediction_seconds: float = 0.0
    solver_seconds: float = 0.0
    # Estimates, from the cases that were solved cold. They allow for learning.
    iterations_saved: float | None = None
    seconds_saved: float | None = None

    def __add__(self, other: "StudyStats") -> "StudyStats":
        sums = vars(self).copy()
        for name, more in vars(other).items():
            if isinstance(more, dict):
                sums[name] = sums[name] | {x: sums[name].get(x, 0) + more[x] for x in more}
            elif more is not None:
                sums[name] = (sums[name] or 0) + more
        return StudyStats(**sums)
