"""Imputation, scaling, feature selection and balancing, all fitted on training rows alone."""

import warnings

import numpy as np
import pandas as pd

from riskfit.component import Array, Component, Share
from riskfit.data.features import Features
from riskfit.errors import InputError

_FARTHEST = 1e12  # standard deviations; single precision must hold a network's sums


class Encoder(Component):
    """Turns features into a model's inputs: numbers first, then a 0/1 column for each level of each category."""

    numeric: list[str]
    levels: dict[str, list[str]]
    median: Array  # NaN where a blank is refused
    knee: Array | None  # above it a number counts by its logarithm
    kept: list[int]
    center: Array
    scale: Array  # infinite for an input that never varied

    @classmethod
    def unchanged(cls, features: Features) -> "Encoder":
        """For a model that expects the numbers as they are."""
        levels = _levels(features)
        count = len(features.numeric) + sum(map(len, levels.values()))
        blank = np.full(len(features.numeric), np.nan)
        return cls(
            numeric=features.numeric,
            levels=levels,
            median=blank,
            knee=None,
            kept=list(range(count)),
            center=np.zeros(count),
            scale=np.ones(count),
        )

    @property
    def names(self) -> list[str]:
        """What each input is."""
        names = self.numeric + [name for name, levels in self.levels.items() for _ in levels]
        return [names[column] for column in self.kept]

    def expand(self, features: Features) -> np.ndarray:
        numbers = np.where(np.isnan(features.numbers), self.median, features.numbers)
        if np.isnan(self.median).any() and (blank := np.isnan(numbers).any(axis=0)).any():
            raise InputError(
                f"'{self.numeric[blank.argmax()]}' is blank in some row. Fill it in, or drop the row."
            )
        if self.knee is not None:
            numbers = np.arcsinh(numbers / self.knee)
        flags = [
            pd.Index(levels, dtype=object).get_indexer(cells)[:, None] == np.arange(len(levels))
            for cells, levels in zip(features.categories.T, self.levels.values(), strict=True)
        ]
        return np.hstack([numbers, *flags])

    def encode(self, features: Features) -> np.ndarray:
        """(rows, inputs), with mean 0 and variance 1 on the training rows."""
        with np.errstate(over="ignore", invalid="ignore"):  # a new row may hold any number
            inputs = (self.expand(features)[:, self.kept] - self.center) / self.scale
        return (
            inputs
            if np.isnan(self.median).any()
            else np.nan_to_num(inputs, copy=False).clip(-_FARTHEST, _FARTHEST)
        )


class Preprocessing(Component):
    compress: bool
    drop_constant: bool
    select_below_p: Share | None
    balance: bool

    def fit(self, features: Features, failing: np.ndarray) -> Encoder:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be all blank
            median = np.nan_to_num(np.nanmedian(features.numbers, axis=0))
            size = np.nan_to_num(np.nanmean(np.abs(features.numbers), axis=0))
        knee = np.where(size > 0, size / 5, 1) if self.compress else None
        encoder = Encoder.unchanged(features).model_copy(update={"median": median, "knee": knee})
        columns = encoder.expand(features)
        varies = np.ptp(columns, axis=0) > 1e-12 * np.abs(columns).max(axis=0)
        if not varies.any():
            raise InputError(
                "Every feature has one value in all the training rows. Give features that tell rows apart."
            )
        kept = np.flatnonzero(varies | (not self.drop_constant))
        if self.select_below_p:
            kept = kept[_differ(columns[:, kept], failing, self.select_below_p)]
        columns = columns[:, kept]
        scale = np.where(varies[kept], columns.std(axis=0), np.inf)
        return encoder.model_copy(
            update={"kept": kept.tolist(), "center": columns.mean(axis=0), "scale": scale}
        )

    def sample(self, failing: np.ndarray) -> np.ndarray:
        """Positions to train on. Balancing repeats the failing rows until they match the passing ones."""
        rows = np.arange(len(failing))
        if not self.balance or not 0 < failing.sum() < (~failing).sum():
            return rows
        return np.concatenate([rows[~failing], np.resize(rows[failing], (~failing).sum())])


def _levels(features: Features) -> dict[str, list[str]]:
    cells = zip(features.categorical, features.categories.T, strict=True)
    return {name: sorted(set(column) - {""}) for name, column in cells}


def _differ(columns: np.ndarray, failing: np.ndarray, p: float) -> np.ndarray:
    """Which columns differ between failing and passing rows by Student's two-sample t-test."""
    from scipy.stats import ttest_ind  # slow to import, and prediction has no use for it

    with warnings.catch_warnings(action="ignore"):  # too few rows give NaN, which selects nothing
        selected = ttest_ind(columns[failing], columns[~failing]).pvalue < p
    if not selected.any():
        raise InputError(
            f"No feature was selected: none differs at p < {p:g} between the {failing.sum()} failing and "
            f"{(~failing).sum()} passing training rows. Use all with method.preprocessing.select_below_p=null."
        )
    return selected
