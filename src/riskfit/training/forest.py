"""Extremely randomised trees (Geurts et al. 2006), grown by scikit-learn and kept as plain arrays."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from riskfit.errors import InputError
from riskfit.models.fitted import Model, Trees
from riskfit.training.estimators import Library, standard_arrays
from riskfit.training.learner import TrainingSet

_ROWS_AT_ONCE = 200_000  # over the trees that are held in scikit-learn's form


class Forest(Library):
    """Its other keys are arguments of scikit-learn's `ExtraTreesRegressor` or `ExtraTreesClassifier`.

    For quantiles each leaf keeps the target of one of its rows, drawn at random (after Meinshausen 2006).

    Args:
        rows_per_tree: with more rows, each tree sees a random sample. That bounds the time and the size. Past five
            classes the sample shrinks, since a leaf holds a number for each.
    """

    n_estimators: PositiveInt
    rows_per_tree: PositiveInt

    def fit_one(self, data: TrainingSet) -> Model:
        inputs, targets = standard_arrays(data)
        classes, levels = len(data.dataset.classes or ()), data.objective.levels
        trees = self.grow(inputs, targets, data.seed, 0 if data.multilabel else classes, levels)
        if levels:
            trees.values = trees.values[:, 1:].contiguous()
        return trees

    def grow(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        seed: int,
        classes: int = 0,
        levels: list[float] | None = None,
    ) -> Trees:
        """Its outputs are the classes' probabilities, or the targets' means and then the quantiles at `levels`."""
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        kind, rng = ExtraTreesClassifier if classes else ExtraTreesRegressor, np.random.default_rng([seed, 5])
        outputs = classes or targets[0].size
        size = min(len(inputs), max(1, self.rows_per_tree * 5 // max(outputs, 5)))
        threads = self.threads or torch.get_num_threads()  # in a sweep, this worker's share of the cores
        at_once = max(_ROWS_AT_ONCE // (size * outputs), threads)
        options = {"n_jobs": threads} | (self.model_extra or {})
        grown: list[list[np.ndarray]] = []
        splits = leaves = 0
        for start in range(0, self.n_estimators, at_once):
            rows = np.sort(rng.choice(len(inputs), size, replace=False))
            seen, own = inputs[rows].astype(np.float32), targets[rows]
            try:
                forest = kind(
                    min(at_once, self.n_estimators - start), random_state=rng.integers(2**32), **options
                ).fit(seen, own)
            except (TypeError, ValueError) as error:
                raise InputError(f"The forest cannot train: {error} Check method.learner.") from error
            for tree in (each.tree_ for each in forest.estimators_):
                values = tree.value.reshape(tree.node_count, -1)
                if classes:  # the sample may lack a class
                    values = np.zeros((tree.node_count, classes))
                    values[:, forest.classes_.astype(int)] = tree.value[:, 0]
                elif levels:
                    values, order = values.repeat(2, 1), rng.permutation(size)
                    values[tree.apply(seen)[order], 1] = own[order]
                grown.append(_compact(tree, values, splits, leaves))
                splits, leaves = splits + len(grown[-1][1]), leaves + len(grown[-1][-1])
        roots, features, thresholds, children, kept = (
            torch.from_numpy(np.concatenate(part)) for part in zip(*grown, strict=True)
        )
        return Trees(roots, features, thresholds, children, kept, levels)


def _compact(tree: Any, values: np.ndarray, splits: int, leaves: int) -> list[np.ndarray]:
    """One tree's part of each array of `Trees`, after so many splits and leaves."""
    leaf = tree.children_left < 0
    nodes = np.where(leaf, ~(leaves + leaf.cumsum() - 1), splits + (~leaf).cumsum() - 1).astype(np.int32)
    return [
        nodes[:1].copy(),
        tree.feature[~leaf].astype(np.int32),
        tree.threshold[~leaf].astype(np.float32),
        nodes[np.column_stack([tree.children_left, tree.children_right])[~leaf]],
        values[leaf].astype(np.float32),
    ]
