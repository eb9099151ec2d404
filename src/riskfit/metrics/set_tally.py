"""The metrics of many models' sets on many folds."""

from collections import defaultdict

import numpy as np
import pandas as pd
from torch import Tensor

from riskfit.data.examples import Labels
from riskfit.data.splits import Fold
from riskfit.metrics.sets import SetMetrics, set_metrics


class Tally:
    def __init__(self, labels: Labels, groups: dict[str, list[int]]) -> None:
        self.labels = labels
        self.overall = SetMetrics(len(labels.names), list(groups.values()))
        self.sums: dict[tuple[int, int], pd.Series] = defaultdict(lambda: 0)

    def add(self, member: int, fold: Fold, sets: Tensor, predicted: Tensor) -> None:
        tested = self.labels.take(fold.test)
        self.overall.update(sets, tested.targets)
        scored = set_metrics(sets, tested.targets)
        means = {key: scored[key].item() for key in ("coverage", "aggregated_coverage", "size")}
        accuracy = (predicted == tested.classes).double().mean().item()
        self.sums[member, fold.repeat] += pd.Series({"rows": 1, "accuracy": accuracy, **means}) * len(sets)

    def trials(self) -> pd.DataFrame:
        """One row for each member and repeat, with its folds pooled."""
        sums = pd.DataFrame(self.sums).T.rename_axis(["member", "repeat"])
        return sums.drop(columns="rows").div(sums["rows"], axis=0)

    def details(self) -> dict[str, np.ndarray]:
        return {key: value.numpy() for key, value in self.overall.figures().items()}

    def metrics(self) -> dict[str, float]:
        """Flat. Groups go by number from 1, as a name may not be a valid key."""
        trials, details = self.trials(), self.details()
        # Resplits of one pool are not independent, so the spread is across members where there are several.
        members = trials.groupby("member").mean()
        spread = (members if len(members) > 1 else trials).std()
        flat = {**trials.mean().to_dict(), **spread.add_suffix("_sd").to_dict()}
        for group, to_others in enumerate(details["miscoverage"]):
            for key in ("coverage", "size"):
                flat[f"group_{group + 1}_{key}"] = float(details[f"group_{key}"][group])
            for other, share in enumerate(to_others):
                if other != group:
                    flat[f"miscoverage_{group + 1}_to_{other + 1}"] = float(share)
        return flat
