"""The `tuning_*` metrics: from rows that neither train, calibrate nor test, with a margin set on them."""

from dataclasses import replace

import numpy as np
import torch

from riskfit import conformal
from riskfit.conformal.rank import kth_smallest
from riskfit.errors import InputError
from riskfit.experiment.settings import Settings
from riskfit.experiment.task import Task
from riskfit.metrics.evaluation import Tested
from riskfit.metrics.figures import decision_figures
from riskfit.metrics.intervals import IntervalEvaluation
from riskfit.models.calibrators import Calibrator
from riskfit.models.risks import Miscoverage
from riskfit.models.trained import Trained
from riskfit.training.learner import FEWEST_FAILING


def figures(trained: Trained, rows: np.ndarray, settings: Settings, task: Task) -> dict[str, float]:
    dataset, risk = trained.dataset, trained.predictor.risk
    rows = rows[dataset.eligible[rows]]
    if len(rows) < 2:
        raise InputError("Too few rows are set aside for tuning. Raise tuning_share, or give more data.")
    coverage = (
        Miscoverage(alpha=risk.alpha, threshold=risk.threshold, fails=risk.fails) if risk.of_skips else risk
    )
    alone = replace(trained.predictor, scorers=trained.predictor.scorers[:1], risk=coverage)
    tuned = Trained(dataset, [replace(trained.fold, calibration=rows, spare=rows[:0])], alone)
    calibrator = Calibrator(lenient=True)
    predictor, prediction = calibrator.test(calibrator.calibrate(tuned), tuned, rows)
    evaluation = task.evaluate(
        dataset, [Tested(tuned.fold, rows, prediction, predictor.certificate)], coverage, settings.method
    )
    found = {
        name: value
        for name, value in evaluation.figures.items()
        if name in ("width", "mse", "size", "accuracy")
    }
    if isinstance(evaluation, IntervalEvaluation) and risk.threshold is not None:
        found |= _decisions(evaluation)
    found = {f"tuning_{name}": value for name, value in found.items()}
    if settings.optimized_metric and settings.optimized_metric not in found:
        raise InputError(
            f"optimized_metric={settings.optimized_metric} is no tuning metric of this run. "
            f"Choose from: {', '.join(found)}."
        )
    return found


def _decisions(evaluation: IntervalEvaluation) -> dict[str, float]:
    """Where failing rows are scarce, the passing rows nearest to failing stand in."""
    lines, risk = evaluation.tested, evaluation.risk
    count = max(int(lines["failing"].sum()), min(FEWEST_FAILING, len(lines) // 4), 1)
    failing = torch.tensor(
        (risk.sign * lines["measured"]).mask(lines["failing"], -np.inf).rank(method="first").to_numpy()
        <= count
    )
    safety = torch.tensor((risk.sign * lines["score"]).to_numpy())
    cutoff = kth_smallest(safety[failing], count - max(conformal.allowed_misses(count, risk.alpha), 0))
    found = decision_figures((safety > cutoff) & torch.tensor(lines["free"].to_numpy()), failing)
    return {name: found[name] for name in ("specificity", "reduction")}
