"""Learners that are no networks: boosted trees, a forest, and any scikit-learn estimator."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import ConfigDict, PositiveInt

from riskfit import conformal
from riskfit.errors import InputError
from riskfit.models.fitted import Estimators, Model
from riskfit.training.learner import Learner, TrainingSet


def arrays(data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Flat inputs, and targets. An ambiguous row gets one label, drawn by its plausibilities."""
    inputs, targets = data.examples()
    if data.dataset.classes and targets.ndim == 2 and not data.multilabel:
        targets = conformal.draw_labels(targets, 1, np.random.default_rng(data.seed))[:, 0]
    return inputs.flatten(1).numpy(), targets.numpy()


def _fitted(
    data: TrainingSet, make: Callable[[], Any], inputs: np.ndarray, targets: np.ndarray
) -> Estimators:
    """One estimator, or one for each label."""
    if data.multilabel:
        return Estimators([make().fit(inputs, column.astype(int)) for column in targets.T], classes=1)
    return Estimators(
        [make().fit(inputs, targets)], len(data.dataset.classes) if data.dataset.classes else None
    )


class _Library(Learner):
    """Its other keys go to the library."""

    model_config = ConfigDict(extra="allow")

    threads: PositiveInt | None

    def units(self, data: TrainingSet) -> tuple[float, float]:
        return data.center, data.scale


class Boosting(_Library):
    """LightGBM, for `rounds` rounds. Its other parameters go by LightGBM's own names."""

    rounds: PositiveInt

    def fit_one(self, data: TrainingSet) -> Model:
        inputs, targets = arrays(data)
        classes, levels = data.dataset.classes, data.objective.levels
        goals: list[tuple[np.ndarray, dict[str, Any]]]
        if data.multilabel:
            goals = [(column, {"objective": "binary"}) for column in targets.T]
        elif classes:
            goals = [(targets, {"objective": "multiclass", "num_class": len(classes)})]
        else:
            standard = (targets - data.center) / data.scale  # LightGBM holds targets in single precision
            goals = [(standard, {"objective": "quantile", "alpha": level}) for level in levels or ()] or [
                (standard, {})
            ]
        return Estimators([self.boost(inputs, values, data.seed, goal) for values, goal in goals])

    def boost(self, inputs: np.ndarray, targets: np.ndarray, seed: int, goal: dict[str, Any]) -> Any:
        import lightgbm

        given = self.model_extra or {}
        # LightGBM passes over a name that it does not know.
        known = {
            alias
            for aliases in lightgbm.basic._ConfigAliases._get_all_param_aliases().values()
            for alias in aliases
        }
        if unknown := given.keys() - known:
            raise InputError(f"LightGBM has no parameter '{unknown.pop()}'. Correct it under method.learner.")
        quiet = {
            "verbosity": -1,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": self.threads or 0,
        }
        try:
            options = quiet | {"seed": seed % 2**31} | given | goal
            return lightgbm.train(
                options, lightgbm.Dataset(inputs, np.ascontiguousarray(targets)), self.rounds
            )
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"LightGBM cannot train: {str(error).strip()} Check method.learner.") from error


class Forest(_Library):
    """scikit-learn's extremely randomised trees. Quantiles are those of the trees' own predictions."""

    def fit_one(self, data: TrainingSet) -> Model:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        inputs, targets = arrays(data)
        kind = ExtraTreesClassifier if data.dataset.classes else ExtraTreesRegressor
        options = {"n_jobs": self.threads or -1, "random_state": data.seed % 2**32} | (self.model_extra or {})
        targets = targets if data.dataset.classes else (targets - data.center) / data.scale
        try:
            model = _fitted(data, lambda: kind(**options), inputs, targets)
        except (TypeError, ValueError) as error:
            raise InputError(f"The forest cannot train: {error} Check method.learner.") from error
        model.levels = data.objective.levels
        return model


class Sklearn(Learner):
    """Any estimator with scikit-learn's interface. It sees standardised inputs, and targets in their own units."""

    estimator: Any

    def fit_one(self, data: TrainingSet) -> Model:
        name, classes = type(self.estimator).__name__, data.dataset.classes
        needed = ["fit", "get_params", "predict_proba" if classes else "predict"]
        if not all(hasattr(self.estimator, method) for method in needed) or (
            not classes and hasattr(self.estimator, "predict_proba")
        ):
            raise InputError(
                f"{name} is no {'classifier' if classes else 'regressor'} with {', '.join(needed)}. Choose one that is."
            )
        inputs, targets = arrays(data)
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                if levels := data.objective.levels:
                    return Estimators([self._made(data.seed, level).fit(inputs, targets) for level in levels])
                return _fitted(data, lambda: self._made(data.seed), inputs, targets)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} cannot train: {error}") from error

    def _made(self, seed: int, level: float | None = None) -> Any:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        known = estimator.get_params()
        changes: dict[str, Any] = {
            key: seed % 2**31
            for key, value in known.items()
            if key.endswith("random_state") and value is None
        }
        if level is not None:
            switch = next((key for key in ("loss", "objective") if key in known), None)
            if "quantile" not in known and not ("n_estimators" in known and switch):
                raise InputError(
                    f"method=cqr needs quantiles, and {type(estimator).__name__} has no setting for one. Use "
                    "QuantileRegressor or HistGradientBoostingRegressor, or learner=boosting or forest."
                )
            changes |= {"quantile" if "quantile" in known else "alpha": level} | (
                {switch: "quantile"} if switch else {}
            )
        return estimator.set_params(**changes)
