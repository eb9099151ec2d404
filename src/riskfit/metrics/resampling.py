"""How a run's metrics would vary on another sample of rows: a bootstrap that sets every threshold again.

A metric varies because other rows are tested, and because other rows set the threshold. With few failing rows
the second is by far the larger, and it moves every test row at once. So each unit is drawn once, and has that
weight wherever it calibrates or is tested, in every fold, repeat, seed and method. Repeats and seeds are averaged
under those same weights, which is why they cannot pass for new evidence.

A resampled metric is the reweighted mean of the rows' outcomes, plus what the move of each threshold does to the
test rows. A threshold is the rank rule's: the least level at which the loss of the calibration rows keeps within a
budget. The budget grows in proportion to the number of rows drawn, since the real partition fixes that number.
"""

import hashlib
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from riskfit.data.grouping import linked
from riskfit.errors import InputError
from riskfit.files import staged

DRAWS, _AT_ONCE = 500, 50


@dataclass(frozen=True)
class Cutoff:
    """One threshold. Calibration row `rows[i]` loses `sizes[i]` once it falls past level `levels[i]`."""

    held: np.ndarray  # every calibration row
    rows: np.ndarray
    levels: np.ndarray
    sizes: np.ndarray
    budget: float  # of loss
    changes: dict[str, np.ndarray]  # (levels,) in each metric's total over the test rows


@dataclass(frozen=True)
class Scores:
    """`scores.npz`: plain arrays, as docs/comparing.md lists them. Rows go by their place in the dataset."""

    data: np.ndarray  # () a digest of the targets: runs that share it share their rows
    own_rule: np.ndarray  # () whether the thresholds are the run's own rule, or stand in for it
    training_size: np.ndarray  # () rows, as a mean over the models
    units: np.ndarray  # (rows,)
    metrics: np.ndarray  # (M,) names
    trials: np.ndarray  # (T, M) the metrics of each member and repeat
    totals: np.ndarray  # (M, rows) a metric is the sum of these over the sum of `weights`
    weights: np.ndarray
    losses: np.ndarray  # (3, steps) level, row and size
    held: np.ndarray  # (2, entries) calibration set and row
    pools: np.ndarray  # (cutoffs,) the calibration set of each
    budgets: np.ndarray  # (cutoffs,)
    starts: np.ndarray  # (cutoffs,) the first level of each
    changes: np.ndarray  # (levels, M)
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    class_size: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(
        cls,
        outcomes: dict[str, np.ndarray],
        rows: np.ndarray,
        trials: np.ndarray,
        cutoffs: Sequence[tuple[int, Cutoff]],
        units: np.ndarray,
        targets: Sequence[np.ndarray],
        **others: Any,
    ) -> "Scores":
        """From a line for each test of a row. An outcome is NaN where its metric does not count that row.

        `trials` numbers each line's member and repeat from 0, and each cutoff comes with such a number.
        """
        values = np.array(list(outcomes.values()), float)
        counted, values = ~np.isnan(values), np.where(np.isnan(values), 0, values)
        counts = np.array([np.bincount(trials, own) for own in counted])
        with np.errstate(divide="ignore", invalid="ignore"):
            each = np.array([np.bincount(trials, own) for own in values]) / counts
            share = np.where(counts > 0, 1 / (counts * (counts > 0).sum(1, keepdims=True)), 0)
            totals, weights = (
                np.array([np.bincount(rows, own, len(units)) for own in part * share[:, trials]])
                for part in (values, counted)
            )
        changes = [
            np.stack([cut.changes.get(name, 0 * cut.changes["coverage"]) for name in outcomes], 1)
            * share[:, trial]
            for trial, cut in cutoffs
        ]
        starts, cuts = np.cumsum([0, *map(len, changes)])[:-1], [cut for _, cut in cutoffs]
        pools = {id(cut.held): cut.held for cut in cuts}  # members share their calibration rows
        places = {key: place for place, key in enumerate(pools)}
        losses = [[cut.levels + start, cut.rows, cut.sizes] for cut, start in zip(cuts, starts, strict=True)]
        held = [[np.full(len(own), place), own] for place, own in enumerate(pools.values())]
        digest = hashlib.sha256()
        for part in targets:
            digest.update(np.ascontiguousarray(part).data)
        return cls(
            data=np.array(digest.hexdigest()[:16]),
            units=np.unique(units, return_inverse=True)[1].astype(np.int32),
            metrics=np.array(list(outcomes)),
            trials=each.T,
            totals=totals,
            weights=weights,
            losses=np.concatenate([np.empty((3, 0)), *losses], 1),
            held=np.concatenate([np.empty((2, 0), int), *held], 1).astype(np.int32),
            pools=np.array([places[id(cut.held)] for cut in cuts], int),
            budgets=np.array([cut.budget for cut in cuts]),
            starts=starts,
            changes=np.concatenate([np.empty((0, len(outcomes))), *changes]),
            **{name: np.asarray(value) for name, value in others.items()},
        )

    def save(self, path: Path) -> None:
        with staged(path) as scratch:
            np.savez_compressed(scratch, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, path: Path) -> "Scores":
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                found = cls(**{each.name: arrays[each.name] for each in fields(cls)})
            found.resampled(np.ones((len(found.units), 1)))
        except (
            OSError,
            EOFError,
            ValueError,
            TypeError,
            LookupError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise InputError(f"{path} is damaged. Copy it again, or repeat the run.") from error
        return found

    @cached_property
    def _sparse(self) -> tuple[Any, Any]:
        from scipy.sparse import csr_array

        rows, (levels, losing, sizes) = len(self.units), self.losses
        return (
            csr_array((sizes, (levels.astype(int), losing.astype(int))), (len(self.changes), rows)),
            csr_array((np.ones(self.held.shape[1]), tuple(self.held)), (self.pools.max() + 1, rows)),
        )

    def levels(self, drawn: np.ndarray) -> np.ndarray:
        """(cutoffs, draws): the level of each threshold, given how often each of (rows, draws) was drawn."""
        losses, held = self._sparse
        budgets = self.budgets[:, None] * (held @ drawn / held.sum(1)[:, None])[self.pools]
        lost, lengths = losses @ drawn, np.diff(self.starts, append=len(self.changes))
        total = lost.cumsum(0)
        within = total <= np.repeat(budgets + (total - lost)[self.starts], lengths, 0)
        passed = np.add.reduceat(within, self.starts, dtype=int)
        return self.starts[:, None] + np.minimum(passed, lengths[:, None] - 1)

    def resampled(self, drawn: np.ndarray) -> np.ndarray:
        """(M, draws): the metrics. NaN where no row that one counts was drawn."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            tested = (self.totals @ drawn) / (self.weights @ drawn)
            return tested + self.changes[self.levels(drawn)].sum(0).T if len(self.starts) else tested


def _draws(units: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    rng, count = np.random.default_rng(seed), units.max() + 1
    for _ in range(DRAWS // _AT_ONCE):
        drawn = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_AT_ONCE)]
        yield np.array(drawn, float).T[units]


def resample(runs: Sequence[Scores]) -> list[dict[str, np.ndarray]]:
    """For each run, `DRAWS` values of each metric. Runs on the same rows get the same draws."""
    sharing, found = defaultdict(list), defaultdict(list)
    for place, run in enumerate(runs):
        sharing[str(run.data)].append(place)
    for data, places in sharing.items():
        units = linked(*(runs[place].units for place in places))  # rows go together if they do in any run
        for drawn in _draws(units, zlib.crc32(data.encode())):
            for place in places:
                found[place].append(runs[place].resampled(drawn))
    return [
        dict(zip(run.metrics.tolist(), np.hstack(found[place]), strict=True))
        for place, run in enumerate(runs)
    ]
