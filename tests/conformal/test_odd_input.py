"""Input as it really comes: each kind gives the clean input's answer, or a message that names the fault."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

from riskfit import conformal as c
from riskfit.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

X, ZEROS, CODES = np.arange(149.0), np.zeros(149), np.arange(149) % 2
ROWS, MODELS = np.full((149, 2), 0.5), np.zeros((2, 3))
MASKED = np.ma.masked_greater(X, 100)


@pytest.mark.parametrize(
    "alpha", [torch.tensor(0.18), torch.tensor([0.18]).double(), np.array(0.18), np.float32(0.18)]
)
def test_alpha_may_be_any_one_number(alpha):
    assert (
        c.conformal_quantile(X, alpha)
        == c.split_margin(X, ZEROS, alpha)
        == c.step_threshold(X, None, alpha)
        == 122
    )
    assert c.risk_margin(X, ZEROS - 1, 0, alpha, confidence=torch.tensor(0.9)) == c.risk_margin(
        X, ZEROS - 1, 0, 0.18, confidence=0.9
    )
    assert c.calibrate_sets(ROWS, CODES, alpha).predict(ROWS).all()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        np.ma.array,
        torch.tensor,
        lambda x: x.astype(">f8"),
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(np.uint8),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
def test_any_kind_of_vector_gives_the_same_interval(convert):
    margin = c.split_margin(convert(X), convert(ZEROS), 0.18)
    assert c.split_interval(convert(X), margin)[0].tolist() == (X - 122).tolist()
    assert (
        c.risk_margin(convert(X), convert(ZEROS), 1, 0.18, groups=convert(X), weights=convert(ZEROS + 1))
        == 121
    )


def test_intervals_keep_a_gradient():
    predicted = torch.zeros(3, requires_grad=True)
    c.split_interval(predicted, torch.tensor(1.0), difficulty=[1, 2, 3])[1].sum().backward()
    assert predicted.grad.tolist() == [1, 1, 1]


def test_values_near_the_largest_float_overflow_to_the_safe_side():
    huge = np.full(149, 1.7e308)
    assert c.split_margin(huge, ZEROS, 0.1) == 1.7e308
    assert c.split_margin(huge, -huge, 0.1) == c.cqr_margin(huge, huge, -huge, 0.1) == math.inf
    assert c.split_interval(huge, torch.tensor(1.7e308, dtype=torch.float64))[1].isinf().all()
    assert not c.skips(huge, c.risk_margin(huge, -huge, -1e308, 0.1), -1e308).any()
    assert c.effective_size(huge) == pytest.approx(149)
    lower, upper = c.cross_interval(*[[[1.7e308], [-1.7e308]]] * 2, huge, CODES, 0.1)
    assert (lower, upper) == (-math.inf, math.inf)


def test_a_test_row_that_outweighs_all_or_no_weight_at_all_clears_nothing():
    assert c.conformal_quantile(X, 0.1, ZEROS + 1, [math.inf, 1e308, *c.shift_weights([1])]).isinf().all()
    assert c.conformal_quantile(X, 0.1, ZEROS, [0, 1]).tolist() == [math.inf] * 2
    assert c.cross_p_values(MODELS, X, CODES, ZEROS, [0, 1, 2]).tolist() == [1, 1, 1]
    assert c.conformal_quantile(X, 0.1, ZEROS + 1, []).shape == (0,)
    assert c.step_threshold(X, ZEROS, 0.1) == -math.inf and c.step_threshold([], [], 0.1) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *(
            (lambda labels=labels: c.risk_margin(X, X, 9, 0.1, groups=labels), "missing label")
            for labels in (
                [None] * 149,
                ["a"] * 148 + [math.nan],
                X * math.nan,
                pd.array(["a"] * 148 + [None], "string"),
            )
        ),
        (lambda: c.risk_margin(X, X, 9, 0.1, groups=CODES[1:]), "each of 149 rows"),
        (lambda: c.risk_margin(X, X, 9, 0.1, groups=CODES, by=X), "differ in by"),
        (lambda: c.risk_margin(X, X, 9, 0.1, by=CODES, test_by=["0"]), "both as numbers"),
        (lambda: c.risk_margin(X, X, 9, 0.1, test_by=[0]), "needs `by`"),
        (lambda: c.risk_margin(X, X, 9, 0.1, by=MASKED), "masked"),
        (lambda: c.risk_margin(X, X, 9, 0.1, scale=0), "scale"),
        (lambda: c.split_margin(MASKED, X, 0.1), "masked"),
        (lambda: c.split_interval(MASKED, 1), "masked"),
        (lambda: c.split_interval(X, torch.tensor(math.nan)), "NaN"),
        (lambda: c.split_interval(X, c.split_margin(X, X, 0.1, by=CODES)), "test_by"),
        (lambda: c.split_margin(X, X + math.inf, 0.1), "infinity"),
        (lambda: c.split_margin(X, X[:1], 0.1), "shapes differ"),
        (lambda: c.split_margin(X, X, torch.tensor([0.1, 0.2])), "alpha must be one"),
        (lambda: c.split_margin(X, X, None), "alpha must be one"),
        (lambda: c.split_margin(X, X, 0.1, difficulty=X), "above 0"),
        (lambda: c.conformal_quantile(X, 0.1, -X), "negative"),
        (lambda: c.conformal_quantile(X, 0.1, X[1:]), "weights must have shape"),
        (lambda: c.conformal_quantile(X, 0.1, X, confidence=0.9), "not both"),
        (lambda: c.step_threshold(ROWS, ROWS * 1.1, 0.1), "exceeds the bound"),
        (lambda: c.step_threshold(X, -X, 0.1), "negative"),
        (lambda: c.risk_threshold([[0, 1]], [1, 2], 0.1), "rises"),
        (lambda: c.risk_threshold([[1, 0]], [2, 1], 0.1), "rises"),
        (lambda: c.risk_threshold([[2, 0]], [1, 2], 0.1), "exceeds the bound"),
        (lambda: c.risk_threshold([[1, math.nan, 0]], [1, 2, 3], 0.1), "NaN"),
        (lambda: c.skipped_threshold(X, CODES, [1], 0.1, None), "confidence"),
        (lambda: c.skipped_threshold(X, X, [1], 0.1, 0.9), "booleans"),
        (lambda: c.group_thresholds(X, CODES - 1, 0.1), "from 0"),
        (lambda: c.group_thresholds(X, [None] * 149, 0.1), "numbers"),
        (lambda: c.cross_interval(MODELS, MODELS, X, CODES + 1, 0.1), "from 0 to 1"),
        (lambda: c.cross_interval(MODELS, MODELS, X, CODES, 0.1, X, [1, 2]), "one for each"),
        (lambda: c.adaptive_thresholds(X, X, 0.1, 0), "gamma"),
        (lambda: c.shift_weights([2]), "sigmoid"),
        (lambda: c.false_negative_cutoff(ROWS, ROWS, 0.1), "booleans"),
        (lambda: c.calibrate_sets(ROWS, CODES, 0.1, by=CODES).predict(ROWS), "`by` both"),
        (lambda: c.calibrate_sets(ROWS, CODES, 0.1).predict(ROWS, weights=X), "`weights` both"),
        (lambda: c.calibrate_sets(ROWS, ROWS, 0.1, ambiguity=c.ApproximateECDF(draws=2), by=CODES), "ECDF"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
