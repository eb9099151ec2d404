"""Intervals for a method's metrics, and for its differences from another's, from resampled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.metrics.resampling import Scores

LEVEL = 0.05
_NO_SHARES = ("width", "mse", "size")
Bounds = tuple[float, float]


@dataclass(frozen=True)
class Sample:
    """One metric of one method, over its seeds."""

    draws: np.ndarray  # (DRAWS,) the mean over repeats and seeds, under each resample
    trials: dict[tuple[int, int], float]  # by seed, and by member and repeat
    count: int  # the independent rows that the metric is a mean over
    deciding: int  # the independent rows that it rests on: the fewer of those, and of those that calibrate
    share: bool
    own_rule: bool = True  # False where the rank rule's movements stand in for those of its thresholds

    @classmethod
    def of(cls, metric: str, runs: dict[int, tuple[Scores, dict[str, np.ndarray]]]) -> "Sample | None":
        """From each seed's scores and their `resample`. None if the metric is infinite, or counts no row."""
        trials: dict[tuple[int, int], float] = {}
        tested, held = set(), set()
        for seed, (scores, draws) in runs.items():
            if metric not in draws:
                return None
            column, data = scores.metrics.tolist().index(metric), str(scores.data)
            trials |= {(seed, trial): value for trial, value in enumerate(scores.trials[:, column])}
            tested.add((data, scores.units[scores.weights[column] > 0].tobytes()))
            if scores.changes[:, column].any():
                held.add((data, scores.units[scores.held[1]].tobytes()))
        with np.errstate(invalid="ignore", over="ignore"):
            mean = np.mean([draws[metric] for _, draws in runs.values()], 0)
        if np.isfinite(mean).mean() < 0.5:
            return None
        count, own_rule = _distinct(tested), not held or all(scores.own_rule for scores, _ in runs.values())
        return cls(
            mean, trials, count, min(count, _distinct(held) or count), metric not in _NO_SHARES, own_rule
        )

    def bounds(self, value: float) -> Bounds:
        """A 95% interval. For a share it is Wilson's, on no more rows than there are."""
        error, reach = _error(self.draws, list(self.trials.values())), _quantile(LEVEL, self.deciding)
        if not self.share:
            return max(value - reach * error, 0), value + reach * error
        spread = value * (1 - value)
        pull = reach**2 * max(1 / self.count, error**2 / spread if spread > 0 else 0)
        middle, half = value + pull / 2, math.sqrt(max(pull * spread, 0) + pull**2 / 4)
        return max(min((middle - half) / (1 + pull), value), 0), min(
            max((middle + half) / (1 + pull), value), 1
        )


def _distinct(parts: set[tuple[str, bytes]]) -> int:
    """How many units there are in all. Those of other data are other units."""
    joined = {data: b"".join(units for own, units in parts if own == data) for data, _ in parts}
    return sum(len(np.unique(np.frombuffer(units, np.int32))) for units in joined.values())


def _error(draws: np.ndarray, trials: Sequence[float]) -> float:
    """The standard error by rows. Training is not resampled, so where repeats and seeds show more, that counts."""
    drawn, tried = (values[np.isfinite(values)] for values in (draws, np.array(trials)))
    scale = abs(drawn).max(initial=0) or 1
    by_trials = (tried / scale).var(ddof=1) / len(tried) if len(tried) > 1 else 0
    return scale * math.sqrt(max((drawn / scale).var(), by_trials))


def _quantile(level: float, rows: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(_freedom(rows), 1 - level / 2))


def _freedom(rows: int) -> float:
    """A threshold's error is estimated from the few gaps between the scores around it, not from all of them."""
    return max(min(rows - 1, 7 + math.sqrt(rows) / 2), 1)


def _paired_error(own: Sample, other: Sample) -> float:
    paired = [value - other.trials[key] for key, value in own.trials.items() if key in other.trials]
    # A stand-in moves in step with the rank rule, as the rule that it stands for does not. Half its error stays.
    unshared = [_error(each.draws, []) / 2 for each in (own, other) if not each.own_rule]
    unseen = own.share / min(own.count, other.count)  # where no row tells two methods apart, one more might
    return math.hypot(max([_error(own.draws - other.draws, paired), *unshared]), unseen)


def holm(pairs: Sequence[tuple[float, Sample, Sample]]) -> list[Bounds]:
    """For each (difference, sample, baseline's sample), an interval that leaves out 0 if Holm's test rejects it.

    The clearest of m differences is tested at 5% / m, the next at 5% / (m - 1), and so on until one fails. That one
    and the rest keep its level. So if no method differs, any interval leaves out 0 at most 1 time in 20.
    """
    from scipy.special import stdtr

    tests = []
    for place, (difference, own, other) in enumerate(pairs):
        error, rows = _paired_error(own, other), min(own.deciding, other.deciding)
        chance = 2 * stdtr(_freedom(rows), -abs(difference) / error) if error else float(not difference)
        tests.append((chance, place, difference, error, rows))
    found, left = {}, len(tests)
    for chance, place, difference, error, rows in sorted(tests):
        half, most = _quantile(LEVEL / left, rows) * error, 1 if pairs[place][1].share else math.inf
        found[place] = max(difference - half, -most), min(difference + half, most)
        left -= bool(chance < LEVEL / left)
    return [found[place] for place in range(len(pairs))]
