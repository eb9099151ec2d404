"""Check a saved model against plans measured since it was fitted."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy import stats

from riskfit.clinic.judge import Verdicts, id_column
from riskfit.clinic.model import Model
from riskfit.clinic.reference import Comparison
from riskfit.clinic.sampling import History
from riskfit.conformal.risk import failing_needed
from riskfit.errors import InputError
from riskfit.tables import Table, find_date

log = logging.getLogger(__name__)

# Each of the three checks alarms by chance at most this often: 3.6% in a year of monthly audits.
_LEVEL = 0.001
# A long log makes any slight difference significant, so drift must also be large enough to matter.
_LEAST_DROP = 0.5  # GPR points
_LEAST_SHIFT = 0.15  # in the chance that a new value exceeds a past one; about half a standard deviation
_LATEST = 100  # plans that are also checked alone, or a long good spell would hide a recent drop


@dataclass(frozen=True)
class Misses:
    alarm: bool
    unbiased_plans: int | None  # None if nothing says which plans are an unbiased sample
    failing: int  # among those, or else among all
    missed: int
    interval: tuple[float, float] | None  # exact, 95%; None with too few to judge
    missed_in_log: int


@dataclass(frozen=True)
class Errors:
    alarm: bool
    change: float  # in GPR points, against past plans of like score
    latest_change: float


@dataclass(frozen=True)
class Drift:
    alarm: bool
    drifted: dict[str, str]  # feature: "higher" or "lower"
    held: int  # plans that a rule sends to measurement


@dataclass(frozen=True)
class Audit:
    status: str
    model: str
    plans: int
    miss_bound: float | None
    misses: Misses
    errors: Errors
    features: Drift


def audit(model: Model, table: Table, history: History, target: str, id: str | None) -> Audit:
    dated = find_date(table)
    table = _since_fit(model, table.take(np.isfinite(table.rates(target))), dated, history.day_first)
    if not len(table):
        raise InputError(f"{table.path} has no result in column '{target}'. Give plans that were measured.")
    verdicts = Verdicts.of(model, table, id_column(model, table, id))
    measured = verdicts.lowest(table.rates(target))
    unbiased = history.unbiased(table, target, verdicts.id_column, dated)
    if unbiased is not None:
        unbiased = verdicts.lowest(unbiased)
    misses, errors = _misses(verdicts, measured, unbiased), _errors(verdicts, measured)
    features = _features(verdicts, unbiased)
    status = "alarm" if misses.alarm or errors.alarm or features.alarm else "ok"
    return Audit(
        status, model.fingerprint, len(measured), model.certificate.miss_bound, misses, errors, features
    )


def _since_fit(model: Model, table: Table, dated: str | None, day_first: bool | None) -> Table:
    """In time order, and without the plans that the model was fitted to if later ones are there too."""
    if dated is None:
        return table
    dates = table.dates(dated, day_first)
    order = np.argsort(dates, kind="stable")
    old = dates[order].astype("datetime64[D]") <= np.datetime64(model.reference.last_date or "NaT", "D")
    if old.all():
        log.warning("warning: no plan is later than the model's own data, on which it looks too good.")
    elif old.any():
        log.info("Rows left out as no later than the model's own data: %d.", old.sum())
        order = order[~old]
    return table.take(order)


def _misses(verdicts: Verdicts, measured: np.ndarray, unbiased: np.ndarray | None) -> Misses:
    """A biased log shows too few misses, never too many. So it may raise the alarm, but gives no estimate."""
    certificate = verdicts.model.certificate
    failing = measured < verdicts.model.predictor.threshold
    missed = failing & verdicts.skips
    sample = np.ones_like(failing) if unbiased is None else unbiased
    count, slipped = int(failing[sample].sum()), int(missed[sample].sum())
    alarm = False
    if certificate.allowed_misses is not None:
        rate = certificate.allowed_misses + 1, certificate.failing - certificate.allowed_misses  # its Beta
        alarm = stats.betabinom.sf(slipped - 1, count, *rate) < _LEVEL
    enough = unbiased is not None and count >= failing_needed(certificate.alpha)
    interval = tuple(map(float, stats.binomtest(slipped, count).proportion_ci())) if enough else None
    plans = None if unbiased is None else int(unbiased.sum())
    return Misses(bool(alarm), plans, count, slipped, interval, int(missed.sum()))  # type: ignore[arg-type]


def _errors(verdicts: Verdicts, measured: np.ndarray) -> Errors:
    reference = verdicts.model.reference
    bands = np.searchsorted(reference.edges, np.where(verdicts.held, -np.inf, verdicts.scores))
    windows = [
        Comparison.of(reference.results, measured[-size:], bands[-size:]) for size in (len(bands), _LATEST)
    ]
    alarm = any(w.z < stats.norm.ppf(_LEVEL / len(windows)) and w.difference <= -_LEAST_DROP for w in windows)
    return Errors(bool(alarm), *(round(float(window.difference), 2) for window in windows))


def _features(verdicts: Verdicts, unbiased: np.ndarray | None) -> Drift:
    """Flagged plans against flagged ones, cleared against cleared, and an unbiased sample against all."""
    past = verdicts.model.reference.features
    stratifications = [verdicts.skips.astype(int), *([] if unbiased is None else [np.where(unbiased, 2, -1)])]
    limit = stats.norm.isf(_LEVEL / (2 * len(stratifications) * max(len(past), 1)))
    drifted = {}
    for name, values in zip(
        verdicts.features.numeric, verdicts.features.numbers[verdicts.deciding].T, strict=True
    ):
        for strata in stratifications:
            found = Comparison.of(past[name], values, strata)
            if abs(found.z) > limit and abs(found.rank) >= _LEAST_SHIFT:
                drifted[name] = "higher" if found.z > 0 else "lower"
    return Drift(bool(drifted), drifted, int(verdicts.held.sum()))
