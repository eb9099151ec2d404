"""A saved model's verdict on the plans of a table, with the reasons in words."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.clinic.bounds import LEAST_MEASURED
from riskfit.clinic.model import Model
from riskfit.clinic.plan_ids import may_continue, plan_ids, plan_labels, row_ids
from riskfit.clinic.rules import REJECTED_RULE
from riskfit.clinic.units import LEAST_PLANS, other_scale
from riskfit.data.features import Features
from riskfit.data.grouping import codes_of, first_rows, lowest, lowest_rows
from riskfit.errors import InputError
from riskfit.models.predictor import Intervals
from riskfit.plans import DELIVERY_FEATURES
from riskfit.plans.columns import WARNINGS_COLUMN
from riskfit.plans.table import definitions_of
from riskfit.tables import Table, checked_id, find_id
from riskfit.tables.roles import NO_ID
from riskfit.tables.table import listed

log = logging.getLogger(__name__)

_MOST_NAMED = 3


@dataclass(frozen=True)
class Verdicts:
    model: Model
    table: Table
    id_column: str | None
    plans: np.ndarray  # a code for each row
    features: Features
    assessment: Intervals
    row_machines: np.ndarray

    @classmethod
    def of(
        cls, model: Model, table: Table, id_column: str | None, plans: np.ndarray | None = None
    ) -> "Verdicts":
        """`plans` says which rows are one plan; by default those that share an ID."""
        _check_columns(model, table)
        features = Features.read(table, *model.features, strict=False)
        if plans is None:
            plans = codes_of(plan_labels(table, id_column)) if id_column else np.arange(len(table))
        names = model.machines.of(table) if model.machines else np.full(len(table), "", object)
        return cls(model, table, id_column, plans, features, model.predictor.assess(features, names), names)

    # Each of the following has one entry a plan, in order of appearance.

    @cached_property
    def first(self) -> np.ndarray:
        return first_rows(self.plans)

    @cached_property
    def deciding(self) -> np.ndarray:
        """The row with the lowest score."""
        return lowest_rows(self.assessment.predicted, self.plans)

    def lowest(self, values: np.ndarray) -> np.ndarray:
        """From one value a row. For a mask: whether it holds for all the plan's rows."""
        return lowest(values, self.plans)[self.first]

    @property
    def ids(self) -> np.ndarray:
        return row_ids(self.table, self.id_column, self.plans)[self.first]

    @property
    def scores(self) -> np.ndarray:
        return self.assessment.predicted[self.deciding]

    @cached_property
    def machines(self) -> np.ndarray:
        """Names, as the model spells those that it saw; "" if unknown, or if the plan's rows differ."""
        names = self.row_machines
        return np.where(self.lowest(names == names[self.first][self.plans]), names[self.first], "")

    @cached_property
    def cutoffs(self) -> np.ndarray:
        """The score that the plan must exceed: the highest of its rows' own. Infinite where none would do."""
        return self.model.threshold - self.lowest(-self.assessment.margin)

    @cached_property
    def clears(self) -> np.ndarray:
        """Whether the score alone would let the plan skip."""
        return self.lowest(self.assessment.clears) & (self.model.shortfall is None)

    @cached_property
    def held(self) -> np.ndarray:
        """Whether a rule sends the plan to measurement."""
        return np.isin(np.arange(len(self.first)), list(self._objections))

    @property
    def skips(self) -> np.ndarray:
        return self.clears & ~self.held

    def reasons(self) -> list[str]:
        if shortfall := self.model.shortfall:
            return [f"the model is not certified: it {shortfall}"] * len(self.first)
        flagged: list[int] = np.flatnonzero(~self.clears).tolist()
        reasons = ["the score is above the cut-off"] * len(self.first)
        for plan, drivers in zip(flagged, self._drivers(self.deciding[flagged]), strict=True):
            reasons[plan] = "the score is not above the cut-off" + (
                f" (lowered by {drivers})" if drivers else ""
            )
        for plan, objections in self._objections.items():
            too_low = not self.clears[plan] and np.isfinite(self.cutoffs[plan])
            reasons[plan] = "; ".join([*objections, *[reasons[plan]] * bool(too_low)])
        sizes = np.bincount(self.plans)
        for plan in np.flatnonzero(sizes > 1).tolist():
            reasons[plan] += f"; judged by the worst of its {sizes[plan]} rows"
        return reasons

    def _drivers(self, rows: np.ndarray) -> Iterator[str]:
        """For each row, the features that take most off its score."""
        scorer = self.model.predictor.scorer
        names, points, signs = scorer.contributions(scorer.encode(self.features[rows]))
        words = [
            [f"low {name}", f"high {name}"] if name in self.features.numeric else [f"its {name}"] * 2
            for name in names
        ]
        worst = np.argsort(points, axis=1)[:, :_MOST_NAMED]
        labels = np.array(words, object)[worst, np.take_along_axis(signs > 0, worst, 1).astype(int)]
        labels[np.take_along_axis(points, worst, 1) >= 0] = ""
        return (", ".join(filter(None, row)) for row in labels.tolist())

    @cached_property
    def _objections(self) -> dict[int, dict[str, None]]:
        found: dict[int, dict[str, None]] = defaultdict(dict)
        for row, objection in self._row_objections():
            found[int(self.plans[row])][objection] = None
        return found

    def _unseen_kinds(self) -> Iterator[tuple[np.intp, str]]:
        table, machines = self.table, self.model.machines
        needed = [guard.column for guard in self.model.guards if guard.required]
        if absent := [
            name for name in needed + (machines.columns if machines else []) if not table.has(name)
        ]:
            why = (
                f"the table lacks {listed(absent, _MOST_NAMED)}, in which the model checks for new values "
                "(add it, or fit again with --drop)"
            )
            yield from ((row, why) for row in self.first)
        for guard in self.model.guards:
            if table.has(guard.column):
                rows = np.flatnonzero(guard.unseen(table))
                yield from ((row, f"the model never saw this value of {guard.column}") for row in rows)
        if machines and not absent:
            names = self.row_machines
            said = machines.columns[0] in self.model.features[1]  # as a feature, it has its own reasons
            for row in np.flatnonzero(~np.isin(names, machines.seen) & (not said)):
                yield (
                    row,
                    f"the model never saw machine '{names[row]}'" if names[row] else "its machine is unknown",
                )
            for name, count in self.model.bounds.small_machines.items():
                why = f"the model saw only {count} measured plans on this machine, and needs {LEAST_MEASURED}"
                yield from ((row, why) for row in np.flatnonzero(names == name))
            rows = np.flatnonzero((names != names[self.first][self.plans]) & (names != ""))
            yield from ((row, "its rows are not all on one machine") for row in rows)

    def _other_units(self) -> Iterator[tuple[np.intp, str]]:
        if len(self.first) < LEAST_PLANS:
            return
        scales, columns = self.model.scales, zip(self.features.numeric, self.features.numbers.T, strict=True)
        sides = {name: other_scale(values, scales[name]) for name, values in columns if name in scales}
        if odd := [f"{name} is far {side}" for name, side in sides.items() if side]:
            why = f"check the units: in this list {listed(odd, _MOST_NAMED)} than in the model's plans"
            yield from ((row, why) for row in self.first)

    def _row_objections(self) -> Iterator[tuple[np.intp, str]]:
        model, table, concerns = self.model, self.table, self.assessment.concerns
        for reasons in (rule.reasons(table) for rule in (*model.always_measure, REJECTED_RULE)):
            yield from ((row, reasons[row]) for row in np.flatnonzero(reasons != ""))
        if self.id_column:
            nameless = may_continue(plan_ids(table, self.id_column))
            yield from ((row, "it has no ID") for row in np.flatnonzero(nameless))
            continued = np.flatnonzero(~nameless[:-1] & nameless[1:])
            yield from ((row, "the next row has no ID, and may be part of it") for row in continued)
        if table.has(WARNINGS_COLUMN):  # such as a wedge, which no feature sees
            warnings, ours = (
                table.text(WARNINGS_COLUMN),
                definitions_of(table),
            )  # others' text may name people
            for row in np.flatnonzero(warnings != ""):
                yield row, warnings[row] if ours else f"it has an entry under {table.find(WARNINGS_COLUMN)}"
        yield from self._other_units()
        yield from self._unseen_kinds()

        assert concerns is not None  # `fit` saves only guarded predictors
        numeric, categorical = model.features
        unseen = dict(zip(categorical, concerns.unseen.T, strict=True))
        for name, rows in unseen.items():
            for row, cell in zip(np.flatnonzero(rows), table.take(rows).text(name), strict=True):
                yield row, f"the model never saw {name} '{cell}'" if cell else f"{name} is missing"
        for row in np.flatnonzero(concerns.missing.any(axis=1)):
            yield row, f"missing or unreadable: {_listed(numeric + categorical, concerns.missing[row])}"
        for row in np.flatnonzero(concerns.extreme.any(axis=1)):
            yield (
                row,
                f"far outside the range of the training plans: {_listed(numeric, concerns.extreme[row])}",
            )
        scorer = model.predictor.scorer
        names = scorer.encoder.names if scorer.encoder else []
        explained = np.column_stack([concerns.missing, concerns.extreme, concerns.unseen]).any(axis=1)
        for row in np.flatnonzero(concerns.unfamiliar & ~explained):
            farthest = names[int(scorer.encode(self.features[row : row + 1]).abs().argmax())]
            yield row, f"unlike the training plans, most of all in {farthest}"


def id_column(model: Model, table: Table, given: str | None) -> str | None:
    """The column given, else the one that the model was fitted with, else one found by its name."""
    name = given or (model.id_column if model.id_column and table.has(model.id_column) else find_id(table))
    if name is None and model.several_rows:
        raise InputError(
            f"{table.path} has no column '{model.id_column}', which says which rows are one plan. Add it, or "
            "name another with --id."
        )
    if name is None:
        log.warning("%s: %s", table.path, NO_ID)
    return name and checked_id(table, name)


def _listed(names: list[str], chosen: np.ndarray) -> str:
    return listed([names[place] for place in np.flatnonzero(chosen)], _MOST_NAMED)


def _check_columns(model: Model, table: Table) -> None:
    numeric, categorical = model.features
    ruled = [rule.column for rule in model.always_measure if rule.required]
    needed = dict.fromkeys([*numeric, *categorical, *ruled])
    if absent := [f"'{name}'" for name in needed if not table.has(name)]:
        raise InputError(
            f"{table.path} lacks {'a column' if len(absent) == 1 else 'columns'} that the model needs: "
            f"{listed(absent, 10)}. Give the same columns as it was fitted with."
        )
    theirs, ours = definitions_of(table), model.definitions
    if theirs and ours:
        timed = any(name in numeric for name in DELIVERY_FEATURES)
        differences = {
            f"by version {ours.version} of the definitions": theirs.version != ours.version,
            f"with{'' if ours.per_beam else 'out'} --per-beam": theirs.per_beam != ours.per_beam,
            f"with the machine profile {ours.profile.to_json()}": timed and theirs.profile != ours.profile,
        }
        for how, differs in differences.items():
            if differs:
                raise InputError(
                    f"The model's features were computed {how}, and those of {table.path} were not. Compute "
                    "them alike, or give riskfit triage the plan files."
                )
