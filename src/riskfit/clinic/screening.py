"""What the cells of a QA table show to be no feature, under any name: identifiers, results and gaps."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.plans import DELIVERY_FEATURES, FEATURES
from riskfit.plans.columns import (
    FACT_COLUMNS,
    GUARDED_COLUMNS,
    KIND_COLUMNS,
    NOT_FEATURE_COLUMNS,
    SITE_COLUMN,
    SIZE_COLUMNS,
)
from riskfit.plans.table import definitions_of
from riskfit.tables import Roles, Table, kinds, normal_name
from riskfit.tables.roles import DROPPED, MAX_LEVELS, UNKNOWN_TEXT

_OWN_NAMES = {normal_name(name) for name in (*FEATURES, *SIZE_COLUMNS)}
# A plan with a blank feature is always measured, so a patchier column costs more than it gives.
_MOST_BLANK = 0.2
_LEAST_UNMEASURED = 5
# Real plan features reached a rank correlation of 0.62 and an AUC of 0.89, and simulated ones 0.71 and 0.95.
_MOST_CORRELATION, _MOST_AUC = 0.8, 0.96
# Under one of riskfit's own names, in a table that it did not compute. Simulated features reach 0.88, and in
# small tables an AUC of nearly 1.
_MOST_OWN_CORRELATION = 0.92
_MOST_RATE_CORRELATION = 0.5  # for a column whose values look like passing rates
_MOST_SIZE_AUC = 0.98  # by the distance from the median, which is a second try
_CHANCE = 0.001  # that a check stops a table of which no column has to do with the result
_FEW_NUMBERS = 12


def screened(table: Table, roles: Roles, measured: np.ndarray, threshold: float) -> Roles:
    """`roles` without the features that are identifiers, results or too often blank.

    Args:
        table: All rows, those without a result too.
        measured: (rows,) passing rates, NaN where there is none.

    Raises InputError if a feature that the user did not name predicts the result too well.
    """
    roles = _without_facts(table, roles)
    kept = np.isfinite(measured)
    known, rates = table.take(kept), measured[kept]
    unnamed = [name for name in roles.numeric + roles.categorical if name not in roles.named]
    # 0/1 columns that were taken for machines by their cells alone may as well be "redone" and "not redone".
    flags = roles.machine if len(roles.machine) > 1 else []
    machine = [] if flags and not _are_named_machines(known, flags) else roles.machine
    doubtful = [name for name in unnamed if normal_name(name) not in _OWN_NAMES and name not in machine]
    numeric = [name for name in doubtful if name in roles.numeric]

    aside = _patchy(known, roles, unnamed)
    aside |= {name: kinds.IDENTIFIER for name in numeric if _is_identifier(known.numbers(name, strict=False))}
    later = _blank_with_result(table, roles, kept, [*doubtful, *roles.guards])
    aside |= dict.fromkeys(later, "blank just where the result is")

    failing = rates < threshold
    leaks = _leaks(known, roles, [name for name in unnamed if name not in aside], machine, rates, failing)
    if leaks:
        names = ",".join(f'"{name}"' if "," in name else name for name in leaks).replace('"', '\\"')
        raise InputError(
            f"{table.path}: " + "; ".join(f"'{name}' {how}" for name, how in leaks.items()) + ". That is too "
            "good for a property of the plan. A column that is filled in after measuring would flatter the model "
            f'and let failing plans skip. If it is one, leave it out with --drop "{names}". If it is known '
            f'before measuring, give --keep "{names}". For riskfit train, these are dataset.drop and dataset.keep.'
        )

    # Such text may be a result or a bad machine. So new values still count, but triage can do without it.
    for name in roles.guards:
        unknown = name not in aside and roles.set_aside[name] == UNKNOWN_TEXT
        if unknown and _rare_values_fail(folded(known.text(name)), failing, _CHANCE):
            aside[name] = "text that follows the result"
    machine = [] if set(later) & set(flags) else roles.machine
    optional = [name for name in aside if name in [*roles.guards, *roles.categorical] and name not in machine]
    # With no machine in sight, a few whole numbers may be machines, of which a new one lies within the range.
    coded = [name for name in numeric if not machine and name not in aside and _is_code(known.numbers(name))]
    screened = replace(
        roles,
        numeric=[name for name in roles.numeric if name not in aside],
        categorical=[name for name in roles.categorical if name not in aside],
        breakdown=[name for name in roles.breakdown if name not in aside or name in machine],
        set_aside=roles.set_aside | aside,
        machine=machine,
        guards=roles.guards | dict.fromkeys(optional, False) | dict.fromkeys(coded, True),
    )
    if not screened.numeric + screened.categorical:
        raise InputError(
            f"{table.path}: no feature is left, as each is {' or '.join(dict.fromkeys(aside.values()))}. Add "
            "plan features or fill them in, or name those to use with --features."
        )
    return screened


def _leaks(
    table: Table, roles: Roles, names: list[str], machine: list[str], rates: np.ndarray, failing: np.ndarray
) -> dict[str, str]:
    """How each of these features, or the machine, gives the result away, if it does."""
    names = list(dict.fromkeys([*names, *(name for name in machine if name not in roles.named)]))
    if definitions_of(table):  # these came from the plan files
        names = [name for name in names if normal_name(name) not in _OWN_NAMES and name not in KIND_COLUMNS]
    chance, ranks = _CHANCE / max(len(names), 1), pd.Series(rates).rank().to_numpy()
    leaks = {}
    for name in names:
        if name in roles.numeric and name not in machine and not kinds.is_kind(name, kinds.KIND_FLAG):
            own = normal_name(name) in _OWN_NAMES
            leaks[name] = _too_good(table.numbers(name), ranks, failing, chance, own)
        # A kind of plan may well hold most failures. A value that is typed on a repeat holds little else.
        elif _rare_values_fail(folded(table.text(name)), failing, chance, pure=0.5):
            leaks[name] = "has values that hold most failing plans and little else"
    return {name: how for name, how in leaks.items() if how}


def _without_facts(table: Table, roles: Roles) -> Roles:
    """What `riskfit features` writes beside the features. Triage must do with what plan files give."""
    ours = definitions_of(table) is not None
    facts = [
        table.find(name)
        for name in NOT_FEATURE_COLUMNS
        if (table.has(name) and ours) or (name in FACT_COLUMNS and name in table.columns)
    ]
    facts = [name for name in facts if name not in roles.named and roles.set_aside.get(name) != DROPPED]
    guarded = {table.find(name): name != SITE_COLUMN for name in GUARDED_COLUMNS if table.has(name)}
    guards = {
        name: needed and (not ours or name in guarded)
        for name, needed in roles.guards.items()
        if name not in facts
    }
    return replace(
        roles,
        numeric=[name for name in roles.numeric if name not in facts],
        categorical=[name for name in roles.categorical if name not in facts],
        set_aside=roles.set_aside | dict.fromkeys(facts, "a fact for rules and reports"),
        guards=guards | {name: guarded[name] for name in facts if name in guarded},
    )


def _patchy(table: Table, roles: Roles, names: list[str]) -> dict[str, str]:
    blank = {
        name: np.mean(np.isnan(table.numbers(name)) if name in roles.numeric else table.text(name) == "")
        for name in names
    }
    patchy = {name: f"blank in over {_MOST_BLANK:.0%} of rows" for name in blank if blank[name] > _MOST_BLANK}
    if definitions_of(table):  # without a machine profile these are blank for whole techniques, such as arcs
        patchy |= {
            name: "blank for lack of a machine profile" for name in DELIVERY_FEATURES if blank.get(name)
        }
    return patchy


def _is_identifier(values: np.ndarray) -> bool:
    """Whole numbers that nearly all differ, of six digits or more, or else nearly all of five."""
    values = values[np.isfinite(values)]
    if not len(values) or np.mean(values % 1 == 0) < 0.95:
        return False
    long = np.median(values) >= 100_000 or np.mean(values >= 10_000) >= 0.88
    return bool(long and len(np.unique(values)) > min(MAX_LEVELS, 0.8 * len(values)))  # patients return


def _is_code(values: np.ndarray) -> bool:
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) <= _FEW_NUMBERS and bool((distinct % 1 == 0).all())


def _blank_with_result(table: Table, roles: Roles, kept: np.ndarray, names: list[str]) -> list[str]:
    """Rows without any number say nothing: they are plans of which only the ID has been typed."""
    if (~kept).sum() < _LEAST_UNMEASURED:
        return []
    waiting = table.take(~kept)
    begun = np.zeros(len(waiting), bool)
    for name in set(roles.numeric) - set(roles.machine):
        begun |= waiting.text(name) != ""
    if begun.sum() < _LEAST_UNMEASURED:
        return []
    waiting, done = waiting.take(begun), table.take(kept)
    return [
        name
        for name in names
        if np.mean(waiting.text(name) == "") >= 0.9 and np.mean(done.text(name) == "") <= _MOST_BLANK
    ]


def _are_named_machines(table: Table, flags: list[str]) -> bool:
    marked = np.any([table.flags(name, strict=False) == 1 for name in flags], axis=0)
    return bool(marked.mean() > 0.9) and all(kinds.is_kind(name, kinds.MACHINE_WORD) for name in flags)


def _too_good(
    values: np.ndarray, ranks: np.ndarray, failing: np.ndarray, chance: float, own: bool
) -> str | None:
    """How a numeric column gives the result away, if it does so beyond `chance`. `own`: it has riskfit's name."""
    filled = np.isfinite(values)
    if filled.sum() > 3:
        numbers, fails = values[filled], failing[filled]
        count, bad = len(numbers), int(fails.sum())
        # A signed error, such as a dose difference, tells by its size.
        sizes = abs(numbers - np.median(numbers))
        for how, each in (("", numbers), (", by its distance from its median", sizes)):
            order = pd.Series(each).rank().to_numpy()
            if np.ptp(order) == 0 or np.ptp(ranks[filled]) == 0:
                continue
            correlation = abs(np.corrcoef(order, ranks[filled])[0, 1])
            is_rate = not how and 85 <= np.median(numbers) <= numbers.max() <= 100  # as at another criterion
            limit = _MOST_OWN_CORRELATION if own else _MOST_RATE_CORRELATION if is_rate else _MOST_CORRELATION
            if correlation >= limit and _tail(correlation * math.sqrt(count - 1)) < chance:
                return f"follows the result{how} (rank correlation {correlation:.2f})"
            if 0 < bad < count and not own:
                excess = abs(order[fails].mean() - order[~fails].mean()) / count  # the AUC less a half
                spread = math.sqrt((count + 1) / (12 * bad * (count - bad)))
                if 0.5 + excess >= (_MOST_SIZE_AUC if how else _MOST_AUC) and _tail(excess / spread) < chance:
                    return f"tells failing plans from passing ones{how} (AUC {0.5 + excess:.2f})"
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    if codes.max() >= _FEW_NUMBERS:  # then what may tell is a blank, or any value but the usual one
        codes = np.where(filled, codes != np.bincount(codes).argmax(), 2)
    if _rare_values_fail(codes, failing, chance):
        return "has rare values that hold most failing plans and few passing ones"
    if not own and _rare_values_fail(codes, failing, chance, shares=(0.9, 1 / 3)):
        return "has a usual value that almost no failing plan has"
    return None


def _tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2))


def _rare_values_fail(
    cells: np.ndarray,
    failing: np.ndarray,
    chance: float,
    shares: tuple[float, float] = (0.5, 0.1),
    pure: float = 0,
) -> bool:
    """Whether some values, not the commonest, hold over the first share of the failing rows and under the second
    of the rest, while over the share `pure` of their own rows fail."""
    from scipy.stats import hypergeom  # slow to import, and triage has no use for it

    codes = pd.factorize(cells)[0]
    rows, bad = np.bincount(codes), np.bincount(codes, failing)
    order = np.argsort(-bad / rows, kind="stable")
    order = order[order != (rows - bad).argmax()]
    held, among = np.cumsum(bad[order]), np.cumsum(rows[order])
    telling = (held > shares[0] * failing.sum()) & (among - held < shares[1] * (~failing).sum())
    telling &= held > pure * among
    return any(  # Fisher's exact test, times the ways to choose that many values
        hypergeom.sf(held[last] - 1, len(codes), failing.sum(), among[last]) * math.comb(len(order), last + 1)
        < chance
        for last in np.flatnonzero(telling).tolist()
    )
