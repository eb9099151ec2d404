"""A user's table as a dataset, by column rules that assume nothing of its subject."""

import logging
import re
import textwrap
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskfit.data.dataset import UNLABELLED, Dataset
from riskfit.data.features import Features, case_matters, check_size, folded
from riskfit.data.grouping import codes_of
from riskfit.data.task import Columns, Reader
from riskfit.errors import InputError
from riskfit.tables import DAY_FIRST, Table, is_name_or_birth, is_patient_id, read_table
from riskfit.tables.names import words
from riskfit.tables.table import line_list, listed

log = logging.getLogger(__name__)

_MOST_LEVELS = 100  # of a text column that is a category without being asked for
_FEWEST_IDS = 30  # a column such as store_id with no more values than this is a category
_FEWEST_ROWS = 20  # for each value, on average, of a category with more values than that
_IDENTIFIER = "perhaps an identifier (dataset.group keeps its rows together, and dataset.keep uses it)"


class TableDataset(Columns):
    path: Path
    encoding: str | None

    def load(self, task: Reader) -> Dataset:
        return task.from_table(read_table(self.path.expanduser(), self.targets, self.encoding), self)


def numbers_of(table: Table, columns: Columns) -> Dataset:
    """A numeric target. Several target columns are repeated measurements of it."""
    values = np.column_stack([table.numbers(name) for name in columns.targets])
    kept = _with_target(table, columns, np.isfinite(values).any(axis=1))
    return _dataset(table.take(kept), columns, values[kept] if values.shape[1] > 1 else values[kept, 0])


def classes_of(table: Table, columns: Columns) -> Dataset:
    """A column of class names or numbers. 1.0 is 1."""
    if len(columns.targets) > 1:
        raise InputError("Classes are one column. Name one as dataset.target, or use task=multilabel.")
    (target,) = columns.targets
    filled = table.text(target) != ""
    if not (columns.unlabelled and filled.any()):
        table = table.take(_with_target(table, columns, filled))
    cells, numbers = table.text(target), table.numbers(target, strict=False)
    filled = cells != ""
    keys = numbers if np.isfinite(numbers[filled]).all() else cells if case_matters(cells) else folded(cells)
    _, first, codes = np.unique(keys[filled], return_index=True, return_inverse=True)
    if 2 * len(first) > len(codes) or (len(first) > 20 and (numbers % 1 > 0).any()):
        raise InputError(
            f"{table.path}: column '{target}' has {len(first)} different values in {len(codes)} rows, so it "
            "holds no classes. Name a column of class labels, or use a method that predicts intervals."
        )
    labels = np.full(len(table), UNLABELLED)
    labels[filled] = codes
    return _dataset(table, columns, labels, cells[filled][first].tolist())


def labels_of(table: Table, columns: Columns) -> Dataset:
    """A yes-or-no column for each label."""
    if len(columns.targets) < 2:
        raise InputError("task=multilabel needs a yes-or-no column for each label: 'dataset.target=[a,b,c]'.")
    flags = np.column_stack([table.flags(name) for name in columns.targets])
    kept = _with_target(table, columns, np.isfinite(flags).all(axis=1))
    return _dataset(table.take(kept), columns, flags[kept], [table.find(name) for name in columns.targets])


def _with_target(table: Table, columns: Columns, filled: np.ndarray) -> np.ndarray:
    target = ", ".join(columns.targets)
    if not filled.any():
        raise InputError(f"{table.path}: column '{target}' is empty. Name the column to predict.")
    if not filled.all():
        log.warning(
            "warning: %s: left out %s, with no '%s'.", table.path, line_list(table.lines[~filled]), target
        )
    return filled


def _dataset(
    table: Table, columns: Columns, targets: np.ndarray, classes: list[str] | None = None
) -> Dataset:
    named = [table.find(name) for name in columns.targets]
    asked, dropped, kept = (
        [table.find(name) for name in names or []] for names in (columns.inputs, columns.drop, columns.keep)
    )
    group = columns.group and table.find(columns.group)
    id = table.find(columns.id) if columns.id else _find_id(table, [*named, *asked, *kept, *dropped])
    if both := set(named) & {*asked, *kept, id, group}:
        raise InputError(f"'{both.pop()}' is the target, so it can be no feature, ID or group. Name another.")
    if private := [name for name in (*named, *asked, *kept, id) if name and _is_private(table, name)]:
        raise InputError(
            f"{table.path}: column '{private[0]}' seems to hold people's names or birth dates, which must reach no "
            "model or output. Choose another column, or rename this one if it holds neither."
        )

    def why_not(name: str) -> str | None:
        if name in dropped or (asked and name not in (*asked, *kept)):
            return "not asked for"
        return None if name in (*asked, *kept) else _why_not(table, name)

    rest = [name for name in table.columns if name not in (*named, id, group, *asked)]
    reasons = {name: why_not(name) for name in (*asked, *rest)}
    chosen = [name for name, reason in reasons.items() if not reason]
    if not chosen:
        raise InputError(
            f"{table.path} has no column to predict '{named[0]}' from. Name some in dataset.features."
        )
    numeric = [name for name in chosen if columns.predicted or table.is_numeric(name)]
    categorical = [name for name in chosen if name not in numeric]
    check_size(table, numeric, categorical)
    exact = [name for name in categorical if case_matters(table.text(name))]
    features = Features.read(table, numeric, categorical, strict=True, exact=exact)
    together = group or id
    dates = (name for name in rest if not table.is_numeric(name) and table.is_date(name))
    dataset = Dataset(
        title=table.path.name,
        inputs=features,
        targets=targets,
        classes=classes,
        ids=table.text(id) if id else table.lines,
        given=bool(columns.predicted),
        table=table,
        id_column=id,
        exact=exact,
        date_column=next((name for name in dates if not is_name_or_birth(name)), None),
        day_first=DAY_FIRST.get(columns.date_order),
        notes=_describe(features, reasons, {"Target": ", ".join(named), "ID": id, "Group": group}),
    )
    return replace(dataset, units=codes_of(folded(table.text(together)))) if together else dataset


def _is_private(table: Table, name: str) -> bool:
    return is_name_or_birth(name) and (not table.is_numeric(name) or table.is_date(name))


def _find_id(table: Table, taken: list[str]) -> str | None:
    return next((name for name in table.columns if name not in taken and _is_named_id(table, name)), None)


def _is_named_id(table: Table, name: str) -> bool:
    named = words(name).split()[-1:] in (["id"], ["uid"])
    return named and (words(name) == "id" or len(set(table.text(name))) > _FEWEST_IDS)


def _why_not(table: Table, name: str) -> str | None:
    """Why a column is no feature by default."""
    if _is_private(table, name):
        return "people's names or birth dates"
    if _is_named_id(table, name) or (is_patient_id(name) and not table.is_numeric(name)):
        return _IDENTIFIER
    if table.is_numeric(name):
        counts_up = len(table) >= 20 and (np.diff(table.numbers(name, strict=False)) == 1).all()
        unnamed = words(name).split()[:1] in (["column"], ["unnamed"], ["index"], ["row"])
        return "a row number" if counts_up and unnamed else None
    if table.is_date(name):
        return "a date or time"
    levels = set(folded(table.text(name))) - {""}
    if len(levels) > min(_MOST_LEVELS, max(3, len(table) // 2)):
        return "text with too many different values"
    # A model holds each value of a category, so one that may stand for a person needs to be asked for.
    numbered = sum(bool(re.search(r"\d{5}", level)) for level in levels)
    if 2 * numbered > len(levels) or _FEWEST_IDS < len(levels) > len(table) / _FEWEST_ROWS:
        return _IDENTIFIER
    return None if levels else "empty"


def _describe(features: Features, reasons: dict[str, str | None], roles: dict[str, str | None]) -> str:
    used = features.numeric + [f"{name} (categories)" for name in features.categorical]
    aside = defaultdict(list)
    for name, reason in reasons.items():
        aside[reason].append(name)
    lines = [" ".join(f"{role}: {name}." for role, name in roles.items() if name)]
    lines.append(f"Features ({len(used)}): {listed(used, 200)}")
    lines += [f"Set aside, {reason}: {listed(names, 200)}" for reason, names in aside.items() if reason]
    return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)
