"""Plans to a feature table, and back to the definitions that made it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfit.errors import InputError
from riskfit.plans import columns
from riskfit.plans.plan import Plan
from riskfit.plans.profile import MachineProfile
from riskfit.tables import Table


@dataclass
class Definitions:
    """How a table's features were computed. A model keeps this, to compute new plans' features alike."""

    version: int
    profile: MachineProfile
    per_beam: bool

    def check_current(self) -> None:
        if self.version != columns.FEATURE_VERSION:
            raise InputError(
                f"The model was fitted to version {self.version} of the feature definitions, but this "
                f"riskfit computes version {columns.FEATURE_VERSION}. Run riskfit features and fit again."
            )


def feature_frame(plans: Iterable[Plan], per_beam: bool = False) -> pd.DataFrame:
    """The rows of the plans that have features, in order."""
    names = [
        *columns.PLAN_COLUMNS,
        *(columns.BEAM_COLUMNS if per_beam else ()),
        *columns.KIND_COLUMNS,
        *columns.SIZE_COLUMNS,
        *columns.FEATURES,
        columns.VERSION_COLUMN,
        columns.PROFILE_COLUMN,
        columns.WARNINGS_COLUMN,
        *columns.FACT_COLUMNS,
    ]
    rows = ([row[name] for name in names] for plan in plans for row in plan.rows(per_beam))
    return pd.DataFrame(rows, columns=names).astype(
        {columns.FRACTIONS_COLUMN: "Int64", columns.DOSE_COLUMN: float}
    )


def definitions_of(table: Table) -> Definitions | None:
    """None for a table that riskfit did not compute. Rows made in different ways are an InputError."""
    if not table.has(columns.VERSION_COLUMN):
        return None
    versions = table.numbers(columns.VERSION_COLUMN)
    _check_alike(table, columns.VERSION_COLUMN, versions == versions[0])
    texts = table.text(columns.PROFILE_COLUMN)
    try:
        profiles = {text: MachineProfile.from_json(text) if text else MachineProfile() for text in set(texts)}
    except InputError as error:
        raise InputError(f"{table.path}, column '{columns.PROFILE_COLUMN}': {error}") from None
    profile = profiles[texts[0]]
    _check_alike(table, columns.PROFILE_COLUMN, np.array([profiles[text] == profile for text in texts]))
    beam = columns.BEAM_COLUMNS[0]
    of_beams = table.text(beam) != "" if table.has(beam) else np.zeros(len(table), bool)
    _check_alike(table, beam, of_beams == of_beams[0])
    return Definitions(int(versions[0]), profile, bool(of_beams[0]))


def _check_alike(table: Table, column: str, alike: np.ndarray) -> None:
    if not alike.all():
        raise InputError(
            f"{table.path}, line {table.lines[~alike][0]}: '{column}' is blank or differs from other rows, "
            "so the features were not all computed alike. Run riskfit features once, on all the plans."
        )
