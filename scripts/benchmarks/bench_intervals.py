"""Calibrate on n ready-made predictions and predict n more, beside MAPIE and crepes."""

import logging
from collections.abc import Iterator

import numpy as np
from benchmarks.harness import Job
from crepes import ConformalRegressor
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from mapie.risk_control import BinaryClassificationController
from sklearn.base import BaseEstimator, RegressorMixin

from riskfit import conformal

logging.disable(logging.INFO)  # MAPIE's notes on crossing quantiles


class Column(RegressorMixin, BaseEstimator):
    """A fitted model that costs nothing: its predictions are a column of the input."""

    def __init__(self, index=0):
        self.index, self.fitted_ = index, True

    def fit(self, inputs, target):
        return self

    def predict(self, inputs):
        return inputs[:, self.index]


def _data(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns (low, high, predicted), and the measured values."""
    rng = np.random.default_rng(seed)
    predicted, spread = rng.normal(98, 1, rows), rng.uniform(0.5, 2, rows)
    return np.array([predicted - spread, predicted + spread, predicted]).T, rng.normal(predicted, spread)


def _same_ends(ours, theirs) -> bool:
    """Within one order statistic, since the peers round or interpolate the rank."""
    return np.allclose(np.column_stack(ours), theirs.reshape(-1, 2), atol=0.05)


def _split(rows: int) -> Job:
    (known, measured), (new, _) = _data(rows, 0), _data(rows, 1)

    def crepes():
        return ConformalRegressor().fit(measured - known[:, 2]).predict_int(new[:, 2], confidence=0.9)

    def mapie():
        return SplitConformalRegressor(Column(2), 0.9).conformalize(known, measured).predict_interval(new)[1]

    def ours():
        return conformal.split_interval(new[:, 2], conformal.split_margin(known[:, 2], measured, 0.1))

    return Job(f"split CP, {rows:,} rows", ours, {"crepes": crepes, "MAPIE": mapie}, _same_ends)


def _cqr(rows: int) -> Job:
    (known, measured), (new, _) = _data(rows, 0), _data(rows, 1)

    def mapie():
        regressor = ConformalizedQuantileRegressor([Column(0), Column(1), Column(2)], 0.9, prefit=True)
        return regressor.conformalize(known, measured).predict_interval(new, symmetric_correction=True)[1]

    def ours():
        margin = conformal.cqr_margin(known[:, 0], known[:, 1], measured, 0.1)
        return conformal.cqr_interval(new[:, 0], new[:, 1], margin)

    return Job(f"CQR, {rows:,} rows", ours, {"MAPIE": mapie}, _same_ends)  # crepes has no CQR


def _risk(rows: int) -> Job:
    (known, measured), (new, results) = _data(rows, 0), _data(rows, 1)

    def chance_of_failing(inputs):
        chance = ((102 - inputs[:, 2]) / 8).clip(0, 1)
        return np.column_stack([1 - chance, chance])

    def mapie():
        controller = BinaryClassificationController(chance_of_failing, "recall", 0.9, confidence_level=0.9)
        return controller.calibrate(known, (measured < 95).astype(int)).predict(new) == 0

    def ours():
        margin = conformal.risk_margin(known[:, 2], measured, 95, 0.1, confidence=0.9)
        return conformal.skips(new[:, 2], margin, 95).numpy()

    def agree(skipped, theirs):
        """MAPIE searches a grid and pays for it, so it skips a subset. Both must keep the bound."""
        return skipped[theirs].all() and skipped[results < 95].mean() < 0.11

    return Job(f"risk control, {rows:,} rows", ours, {"MAPIE": mapie}, agree)


def jobs() -> Iterator[Job]:
    for job, small in ((_split, 1_000), (_cqr, 1_000), (_risk, 10_000)):
        yield job(small)
        yield job(1_000_000)
