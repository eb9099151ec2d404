"""The measured plans that an audit looks at, each with the model's own verdict."""

import logging
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from riskfit.clinic import clock
from riskfit.clinic.judge import Verdicts, id_column
from riskfit.clinic.ledger import Ledger, among, digests, id_keys
from riskfit.clinic.model import Model
from riskfit.clinic.sampling import History
from riskfit.clinic.worklist import SAME_PLAN, plan_keys, score_keys
from riskfit.data.dates import last_day
from riskfit.errors import InputError
from riskfit.plans.measurement import Measurement, one_measurement
from riskfit.plans.verdicts import check_blank_rates
from riskfit.tables import Table, find_date, kinds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    """`plans` has a row for each plan, in time order, and the arrays follow it."""

    model: Model
    plans: pd.DataFrame
    features: dict[str, np.ndarray]
    unbiased: np.ndarray | None  # None if nothing says
    measurement: Measurement
    measured: set[str]  # the keys of all the log's plans that have a result, the model's own too

    @classmethod
    def of(
        cls, model: Model, ledger: Ledger, whole: Table, history: History, target: str, id: str | None = None
    ) -> "Results":
        """`whole` is the log, and `target` its column of passing rates."""
        dated, id = find_date(whole), id_column(model, whole, id)
        check_blank_rates(whole.without(model.vouched), target, whole.rates(target))
        table = whole.take(np.isfinite(whole.rates(target)))
        if 0 < len(table) < len(whole):
            log.info("Rows left out for having no result: %d.", len(whole) - len(table))
        if not len(table):
            raise InputError(
                f"{table.path} has no result in column '{target}'. Give plans that were measured."
            )
        _check_columns(model, table)
        days = (
            np.full(len(table), "NaT", "datetime64[s]")
            if dated is None
            else table.dates(dated, history.day_first)
        )
        keys = id_keys(table.text(id)) if id else np.full(len(table), "", object)
        unbiased = history.unbiased(whole, target, id, dated)
        rows, old = _since_fit(model, days, among(keys, ledger.listings["key"]), table.rates(target))
        if unbiased is not None:
            unbiased = unbiased[np.isfinite(whole.rates(target))][rows]
        table = table.take(rows)

        verdicts = Verdicts.of(model, table, id)
        key, scores, rates = (
            plan_keys(verdicts),
            score_keys(verdicts.scores),
            verdicts.lowest(table.rates(target)),
        )
        # A plan that a list cleared stays cleared, whatever this log's other rows or columns make of it.
        days = days[rows][verdicts.first].astype("datetime64[D]")
        listed = _as_listed(ledger.listings, key, scores, days)
        cleared = verdicts.skips | listed["cleared"].to_numpy()
        held, failing = verdicts.held & ~cleared, rates < model.threshold
        if held.all() and not model.shortfall:
            log.warning(
                "warning: rules hold back every plan, so this audit shows little: %s.", verdicts.reasons()[0]
            )
        plans = pd.DataFrame(
            {
                "id": verdicts.ids,
                "result": key + " " + digests(map("{} {:.3f}".format, scores, rates)),
                "day": days,
                "listed_on": listed["day"],
                "listed_as": listed["name"],
                "old": old,
                "machine": verdicts.machines,
                "known": among(verdicts.machines, ["", *(model.machines.seen if model.machines else [])]),
                "site": _sites(table)[verdicts.first],
                "rate": rates,
                "band": np.searchsorted(model.reference.edges, np.where(held, -np.inf, verdicts.scores)),
                "held": held,
                "cleared": cleared,
                "plan": key + " " + scores,
                "failing": failing,
                "missed": failing & cleared,
            }
        )
        numbers = verdicts.features.numbers[verdicts.deciding].T
        return cls(
            model=model,
            plans=plans,
            features=dict(zip(verdicts.features.numeric, numbers, strict=True)),
            unbiased=None if unbiased is None else verdicts.lowest(unbiased),
            measurement=one_measurement(table.without(model.vouched), target),
            measured={*keys, *key},
        )

    @property
    def days(self) -> np.ndarray:
        """When each plan was measured or else listed. With neither, a result may be of any age."""
        return self.plans["day"].fillna(self.plans["listed_on"]).to_numpy("datetime64[D]")

    def latest_day(self, plans: np.ndarray) -> date:
        return min(date.fromisoformat(last_day(self.days[plans])), clock.today())


def _as_listed(
    listings: pd.DataFrame, keys: np.ndarray, scores: np.ndarray, days: np.ndarray
) -> pd.DataFrame:
    """Each plan's `name` on the lists, whether one `cleared` it, and the `day` on which it was first listed.

    A row that was typed in by hand may differ in a cell, and so in its score. It is then taken for the latest
    plan listed under its ID, unless the log has several plans under that, or it was measured well before.
    """
    listings, own = listings.assign(name=listings["key"] + " " + listings["score"]), keys + " " + scores
    first = listings[listings["first"]].set_index("name", drop=False)
    latest = first.drop_duplicates("key", keep="last").set_index("key").reindex(keys)
    other = pd.Series(keys).duplicated(keep=False).to_numpy() | (
        days < (latest["day"] - SAME_PLAN).to_numpy()
    )
    names = np.where(among(own, first["name"]) | other | latest["name"].isna(), own, latest["name"])
    cleared = among(names, listings["name"][listings["cleared"]])
    return pd.DataFrame({"name": names, "cleared": cleared, "day": first["day"].reindex(names).to_numpy()})


def _check_columns(model: Model, table: Table) -> None:
    """Without them no plan would be cleared, and an audit of no cleared plan would always pass."""
    needed = [guard.column for guard in model.guards if guard.required]
    for name in needed + (model.machines.columns if model.machines else []):
        if not table.has(name):
            raise InputError(f"{table.path} has no column '{name}', which the model's verdicts need. Add it.")


def _since_fit(
    model: Model, days: np.ndarray, listed: np.ndarray, rates: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The rows in time order, without those that the model was fitted to; or all, and True, if all are such."""
    order, last = np.argsort(days, kind="stable"), np.datetime64(model.reference.last_date or "NaT", "D")
    days = days[order].astype("datetime64[D]")
    old = (days < last) | ((days == last) & ~listed[order])
    if old.all():
        log.warning("warning: no plan is later than the model's own data, on which it looks too good.")
        return order, True
    old &= ~(listed & (rates < model.threshold))[order]  # a mistyped date must not hide a miss
    if old.any():
        log.info("Rows left out as no later than the model's own data: %d.", old.sum())
    return order[~old], False


def _sites(table: Table) -> np.ndarray:
    places = (name for name in table.columns if kinds.is_kind(name, kinds.PLACE))
    column = next((name for name in places if not kinds.is_kind(name, kinds.MACHINE)), None)
    return table.text(column) if column else np.full(len(table), "", object)
