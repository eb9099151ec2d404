"""Learners that are no networks: boosted trees, and any scikit-learn estimator."""

import re
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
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


def standard_arrays(data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """As `arrays`, with numbers in standard deviations: trees hold them in single precision."""
    inputs, targets = arrays(data)
    return inputs, targets if data.dataset.classes else (targets - data.center) / data.scale


class Library(Learner):
    """Its other keys go to the library."""

    model_config = ConfigDict(extra="allow")

    threads: PositiveInt | None

    def units(self, data: TrainingSet) -> tuple[float, float]:
        return data.center, data.scale


@cache
def _lightgbm_parameters() -> set[str]:
    """A saved model lists them all, by their main names."""
    import lightgbm

    rows = lightgbm.Dataset(np.arange(50.0)[:, None], np.arange(50.0))
    text = lightgbm.train({"verbosity": -1, "num_threads": 1}, rows, 1).model_to_string()
    return set(re.findall(r"^\[(\w+): ", text, re.MULTILINE))


class Boosting(Library):
    """LightGBM. Its other parameters go by LightGBM's main names.

    Args:
        rounds: the most that it takes.
        patience: a trial stops when so many rounds have not helped on a fifth of the training rows. All the rows
            then train for as many as were best. None takes all the `rounds`.
        num_leaves: None takes a third of the root of the number of rows, from 4 to 127.
    """

    rounds: PositiveInt
    patience: PositiveInt | None = None
    num_leaves: PositiveInt | None = None

    def model_post_init(self, _: Any) -> None:
        # LightGBM passes over a name that it does not know, and over an alias beside its main name.
        given = (self.model_extra or {}).keys()
        if unknown := given and given - (_lightgbm_parameters() - {"num_iterations", "early_stopping_round"}):
            raise InputError(
                f"Boosting has no setting '{unknown.pop()}'. Use rounds, patience, or the main name of a parameter "
                "of LightGBM, such as min_data_in_leaf and not min_child_samples."
            )

    def fit_one(self, data: TrainingSet) -> Model:
        if self.patience is None:
            return self.grow(data)
        trial = self.grow(*data.parts(5)[0])
        return self.grow(data, rounds=[round(1.1 * each.best_iteration) for each in trial.estimators])

    def grow(
        self, data: TrainingSet, held: TrainingSet | None = None, rounds: list[int] | None = None
    ) -> Estimators:
        """One booster, or one for each label or quantile. Each stops by `held`, or after its own `rounds`."""
        classes, levels = data.dataset.classes, data.objective.levels
        examples = [standard_arrays(each) for each in (data, held) if each]
        goals: list[dict[str, Any]] = [{"objective": "quantile", "alpha": level} for level in levels or ()]
        if classes:
            one = {"objective": "multiclass", "num_class": len(classes)}
            goals = [{"objective": "binary"}] * len(classes) if data.multilabel else [one]
        boosters = []
        for k, goal in enumerate(goals or [{}]):
            own = [(inputs, targets[:, k] if data.multilabel else targets) for inputs, targets in examples]
            boosters.append(self.boost(own, data.seed, goal, rounds[k] if rounds else None))
        return Estimators(boosters)

    def boost(
        self,
        examples: list[tuple[np.ndarray, np.ndarray]],
        seed: int,
        goal: dict[str, Any],
        rounds: int | None = None,
    ) -> Any:
        """A booster for the first inputs and targets. A second pair says when to stop."""
        import lightgbm

        if fixed := goal.keys() & (self.model_extra or {}).keys():
            raise InputError(f"This method sets LightGBM's '{fixed.pop()}' itself. Leave it out.")
        options = {
            "verbosity": -1,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": self.threads or torch.get_num_threads(),
            "seed": seed % 2**31,
            "num_leaves": self.num_leaves or int(np.clip(len(examples[0][0]) ** 0.5 / 3, 4, 127)),
        }
        rows, *held = (
            lightgbm.Dataset(inputs, np.ascontiguousarray(targets)) for inputs, targets in examples
        )
        stopping = [lightgbm.early_stopping(self.patience, verbose=False)] if held and self.patience else []
        try:
            return lightgbm.train(
                options | (self.model_extra or {}) | goal,
                rows,
                min(rounds or self.rounds, self.rounds),
                held if stopping else None,
                callbacks=[*stopping],
            )
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"LightGBM cannot train: {str(error).strip()} Check method.learner.") from error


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
                f"{name} is no {'classifier' if classes else 'regressor'} with {', '.join(needed)}. Choose one, "
                "or give it the setting that it needs, such as +method.learner.estimator.probability=true."
            )
        inputs, targets = arrays(data)
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                if levels := data.objective.levels:
                    return Estimators([self._made(data.seed, level).fit(inputs, targets) for level in levels])
                if data.multilabel:
                    return Estimators([self._made(data.seed).fit(inputs, 1 * (y > 0)) for y in targets.T], 1)
                return Estimators([self._made(data.seed).fit(inputs, targets)], len(classes or ()) or None)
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
            last = ""  # the prefix of a pipeline's last step
            while f"{last}steps" in known:
                last += f"{known[f'{last}steps'][-1][0]}__"
            own = {key.removeprefix(last) for key in known if key.startswith(last)}
            switch = next((key for key in ("loss", "objective") if key in own), None)
            if "quantile" not in own and not ("n_estimators" in own and switch):
                raise InputError(
                    f"method=cqr needs quantiles, and {type(estimator).__name__} has no setting for one. Use "
                    "QuantileRegressor or HistGradientBoostingRegressor, or learner=boosting or forest."
                )
            changes[last + ("quantile" if "quantile" in own else "alpha")] = level
            changes |= {last + switch: "quantile"} if switch else {}
        return estimator.set_params(**changes)
