"""Imputation, scaling, feature selection and class balancing, all fitted on training rows alone."""

import warnings

import numpy as np
import pandas as pd

from riskfit.component import Array, Component, Share
from riskfit.data.features import Features
from riskfit.errors import InputError


class Encoder(Component):
    """Turns features into network inputs: numbers first, then a 0/1 column for each level of each category."""

    numeric: list[str]
    levels: dict[str, list[str]]
    median: Array
    knee: Array | None  # above it a number counts by its logarithm
    kept: list[int]
    center: Array
    scale: Array

    @property
    def names(self) -> list[str]:
        """What each input is."""
        names = self.numeric + [name for name, levels in self.levels.items() for _ in levels]
        return [names[column] for column in self.kept]

    def expand(self, features: Features) -> np.ndarray:
        numbers = np.where(np.isnan(features.numbers), self.median, features.numbers)
        if self.knee is not None:
            numbers = np.arcsinh(numbers / self.knee)
        flags = [
            pd.Index(levels, dtype=object).get_indexer(cells)[:, None] == np.arange(len(levels))
            for cells, levels in zip(features.categories.T, self.levels.values(), strict=True)
        ]
        return np.hstack([numbers, *flags])

    def encode(self, features: Features) -> np.ndarray:
        """(rows, inputs), with mean 0 and variance 1 on the training rows."""
        return (self.expand(features)[:, self.kept] - self.center) / self.scale


class Preprocessing(Component):
    compress: bool
    select_below_p: Share | None
    balance: bool

    def fit(self, features: Features, failing: np.ndarray) -> Encoder:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be all blank
            median = np.nan_to_num(np.nanmedian(features.numbers, axis=0))
            size = np.nan_to_num(np.nanmean(np.abs(features.numbers), axis=0))
        cells = dict(zip(features.categorical, features.categories.T, strict=True))
        encoder = Encoder(
            numeric=features.numeric,
            levels={name: sorted(set(column) - {""}) for name, column in cells.items()},
            median=median,
            knee=np.where(size > 0, size / 5, 1) if self.compress else None,
            kept=[],
            center=np.empty(0),
            scale=np.empty(0),
        )
        columns = encoder.expand(features)
        kept = np.flatnonzero(np.ptp(columns, axis=0) > 1e-12 * np.abs(columns).max(axis=0))
        if not len(kept):
            raise InputError(
                "No feature varies among the training plans. Give features that tell plans apart."
            )
        if self.select_below_p:
            kept = kept[_differ(columns[:, kept], failing, self.select_below_p)]
        columns = columns[:, kept]
        fitted = {"kept": kept.tolist(), "center": columns.mean(axis=0), "scale": columns.std(axis=0)}
        return encoder.model_copy(update=fitted)

    def sample(self, failing: np.ndarray) -> np.ndarray:
        """Positions to train on. Balancing repeats the failing rows until they match the passing ones."""
        rows = np.arange(len(failing))
        if not self.balance or not 0 < failing.sum() < (~failing).sum():
            return rows
        return np.concatenate([rows[~failing], np.resize(rows[failing], (~failing).sum())])


def _differ(columns: np.ndarray, failing: np.ndarray, p: float) -> np.ndarray:
    """Which columns differ between failing and passing rows by Student's two-sample t-test."""
    from scipy.stats import ttest_ind  # slow to import, and triage has no use for it

    with warnings.catch_warnings(action="ignore"):  # too few rows give NaN, which selects nothing
        selected = ttest_ind(columns[failing], columns[~failing]).pvalue < p
    if not selected.any():
        raise InputError(
            f"No feature was selected: none differs at p < {p:g} between the {failing.sum()} failing and "
            f"{(~failing).sum()} passing training rows. Use all with method.preprocessing.select_below_p=null."
        )
    return selected
