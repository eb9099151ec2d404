"""A feature's least, middle and greatest values are some plans' own, and the feature may be a hospital number."""

from dataclasses import replace

import numpy as np

from riskfit.models.predictor import Predictor
from riskfit.models.scorer import Scorer


def without_row_values(predictor: Predictor) -> Predictor:
    """With those values rounded to between a tenth and a hundredth of the range.

    No plan skips that did not before: the range only narrows, and the median only fills blanks, for which a
    plan is measured anyway.
    """
    return replace(predictor, scorers=list(map(_rounded, predictor.scorers)))


def _rounded(scorer: Scorer) -> Scorer:
    guard, encoder = scorer.guard, scorer.encoder
    assert guard is not None and encoder is not None  # `fit` saves only guarded predictors
    width = guard.highest - guard.lowest
    varies = width > 0  # a constant tells no plan from another
    step = 10 ** (np.floor(np.log10(np.where(varies, width, 1))) - 1)

    def rounded(values: np.ndarray, how: np.ufunc) -> np.ndarray:
        return np.where(varies, how(values / step) * step, values)

    ends = {"lowest": rounded(guard.lowest, np.ceil), "highest": rounded(guard.highest, np.floor)}
    return replace(
        scorer,
        guard=guard.model_copy(update=ends),
        encoder=encoder.model_copy(update={"median": rounded(encoder.median, np.rint)}),
    )
