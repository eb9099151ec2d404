"""Score many models' sets on many folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from riskfit.metrics.evaluation import Evaluation, Tested, mean_and_sd
from riskfit.metrics.resampling import Scores
from riskfit.metrics.sets import SetMetrics

MOST_CONFUSED = 200  # classes; the matrix of more could be neither held nor read


@dataclass(frozen=True)
class SetEvaluation(Evaluation):
    class_groups: dict[str, list[int]] = field(default_factory=dict)
    multilabel: bool = False

    @property
    def names(self) -> list[str]:
        return self.dataset.classes or []

    @cached_property
    def tested(self) -> pd.DataFrame:
        """A line for each tested row, member and repeat."""
        return pd.concat(map(self._lines, self.tests), ignore_index=True)

    def _lines(self, test: Tested) -> pd.DataFrame:
        targets, sets, every = (
            self.dataset.targets[test.rows],
            test.prediction.sets,
            np.arange(len(test.rows)),
        )
        label = targets if targets.ndim == 1 else targets.argmax(1)
        prices = self.risk.loss(torch.arange(len(self.names))).numpy()
        if targets.ndim == 1:
            left_out = ~sets[every, label]
            lost = left_out * prices[label]
        else:
            shares = targets * ~sets / targets.sum(1, keepdims=True).clip(min=1)
            left_out, lost = shares.sum(1), shares @ prices
        predicted = test.prediction.predicted
        lines = {
            "repeat": test.fold.repeat,
            "member": test.fold.member,
            "row": test.rows,
            "label": label,
            "accuracy": targets[every, predicted] > 0 if self.multilabel else predicted == label,
            "coverage": left_out == 0 if self.multilabel else sets[every, label],
            "aggregated_coverage": 1.0 - left_out,
            "size": sets.sum(1),
            "empty": ~sets.any(1),
            "mean_loss": lost,
        }
        return pd.DataFrame(
            lines | ({} if self.dataset.groups is None else {"group": self.dataset.groups[test.rows]})
        )

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One line for each member and repeat, with its folds pooled."""
        names = ["accuracy", "coverage", "aggregated_coverage", "size", "empty", "mean_loss"]
        trials = self.tested.groupby(["member", "repeat"])[names].mean()
        if "group" in self.tested:
            within = self.tested.groupby(["member", "repeat", "group"])["aggregated_coverage"].mean()
            trials["worst_group_coverage"] = within.groupby(["member", "repeat"]).min()
        return trials.assign(false_negatives=1 - trials["aggregated_coverage"]) if self.multilabel else trials

    @cached_property
    def details(self) -> dict[str, np.ndarray]:
        """`set_metrics` over all tested rows."""
        metric = SetMetrics(
            len(self.names), list(self.class_groups.values()), confusion=len(self.names) <= MOST_CONFUSED
        )
        for test in self.tests:
            targets, sets = self.dataset.targets[test.rows], test.prediction.sets
            if self.multilabel:  # each true label counts as an example of its class
                rows, targets = targets.nonzero()
                sets = sets[rows]
            metric.update(sets, targets)
        return {key: value.numpy() for key, value in metric.figures().items()}

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """Given the true class. Where that is in doubt, a row counts towards each class by its plausibility.

        This is the coverage that calibration by class promises. `rows` counts a row once, however often it is tested.
        """
        count = len(self.names)
        sums, counted, seen = np.zeros((4, count)), np.zeros(count), np.zeros(len(self.dataset), bool)
        for test in self.tests:
            targets, sets = self.dataset.targets[test.rows], test.prediction.sets
            rows, labels = (np.arange(len(targets)), targets) if targets.ndim == 1 else targets.nonzero()
            shares = np.ones(len(rows)) if targets.ndim == 1 else targets[rows, labels]
            sizes = sets.sum(1)[rows]
            sums += [
                np.bincount(labels, shares * own, count) for own in (1, sets[rows, labels], sizes, sizes == 0)
            ]
            counted += np.bincount(labels, shares * ~seen[test.rows][rows], count)
            seen[test.rows] = True
        means = pd.DataFrame(sums[1:].T, columns=["coverage", "size", "empty"]).div(sums[0], axis=0)
        return means.assign(rows=counted)

    @cached_property
    def figures(self) -> dict[str, float]:
        """Groups of classes go by number from 1, as a name may not be a valid key."""
        # Resplits of one pool are not independent, so the spread is across members where there are several.
        members = self.trials.groupby("member").mean()
        flat = mean_and_sd(self.trials, members if len(members) > 1 else None)
        for group, to_others in enumerate(self.details["miscoverage"] if self.class_groups else ()):
            for key in ("coverage", "size"):
                flat[f"group_{group + 1}_{key}"] = float(self.details[f"group_{key}"][group])
            for other, share in enumerate(to_others):
                if other != group:
                    flat[f"miscoverage_{group + 1}_to_{other + 1}"] = float(share)
        return flat

    def outcomes(self) -> pd.DataFrame:
        lines = self.tested[
            ["member", "repeat", "row", "accuracy", "coverage", "aggregated_coverage", "size"]
        ]
        return lines.assign(false_negatives=1 - lines["aggregated_coverage"]) if self.multilabel else lines

    def scores(self, own_rule: bool) -> Scores | None:
        found = super().scores(own_rule)
        return found and replace(
            found, classes=np.array(self.names), class_size=self.by_class["size"].to_numpy()
        )

    def predictions(self) -> pd.DataFrame:
        names, lines = np.array(self.names, dtype=object), self.tested
        labels = names[lines["label"]]
        if self.multilabel:
            labels = np.array(["|".join(names[row > 0]) for row in self.dataset.targets], object)[
                lines["row"]
            ]
        predicted = pd.concat(
            (pd.DataFrame(test.prediction.columns(self.names)) for test in self.tests), ignore_index=True
        )
        frame = lines[["repeat", "member"]].assign(id=self.dataset.ids[lines["row"]], label=labels)
        return frame.join(predicted).assign(covered=lines["coverage"].astype(int))
