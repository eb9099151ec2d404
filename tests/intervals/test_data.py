import numpy as np
import pandas as pd
import pytest
from clinics import cohort_of, folds_of, plans, settings_for, table_of

from riskfit.data.features import Features
from riskfit.data.preprocessing import Preprocessing
from riskfit.errors import InputError


def test_the_simulated_cohort_is_shaped_like_the_papers():
    frame = settings_for().dataset.frame()
    assert frame.groupby("period").gpr.agg([len, lambda gpr: (gpr < 95).sum()]).values.tolist() == [
        [394, 4],
        [594, 15],
    ]
    assert frame.gpr.max() == 100 == frame.gpr.mode()[0]
    assert frame.equals(settings_for().dataset.frame())


@pytest.mark.parametrize("split", ["kfold", "pooled", "time", "shift"])
def test_no_split_parts_a_plan(split):
    frame = plans(600).assign(id=np.arange(600) // 7, period=1 + (np.arange(600) > 300))
    cohort = cohort_of(frame)
    for fold in folds_of(cohort, f"split={split}"):
        assert not set(frame.id[fold.train]) & set(frame.id[fold.test])


def test_kfold_tests_each_plan_once_a_repeat_and_spreads_the_failing():
    cohort = cohort_of(plans(500))
    folds = folds_of(cohort, "split.repeats=2")
    assert sorted(np.concatenate([fold.test for fold in folds[:5]])) == list(range(500))
    assert np.ptp([cohort.failing[fold.test].sum() for fold in folds]) <= 1
    assert set(folds[0].test) != set(folds[5].test)


def test_the_time_split_follows_dates_and_not_rows():
    dates = pd.date_range("2025-01-01", periods=100)[::-1].strftime("%d/%m/%Y")
    (fold,) = folds_of(cohort_of(plans(100).assign(date=dates)), "split=time", "split.repeats=1")
    assert fold.test.tolist() == list(range(20))


def test_a_shift_to_an_absent_value_lists_the_values():
    split = "split=shift", "split.column=machine", "split.train=linac a", "split.test=C"
    with pytest.raises(InputError, match="linac a, linac b"):
        folds_of(cohort_of(plans(50)), *split)


def test_preprocessing_imputes_selects_scales_and_balances():
    failing = np.arange(100) < 10
    telling = np.where(failing, 5.0, 0.0) + np.arange(100) % 2
    frame = pd.DataFrame({"MCS": telling, "noise": np.arange(100) % 5, "flat": 1, "gpr": 99 - 9 * failing})
    frame.loc[99, "MCS"] = np.nan
    features, preprocessing = (
        Features.read(table_of(frame), ["MCS", "noise", "flat"], [], strict=True),
        Preprocessing(compress=False, drop_constant=True, select_below_p=0.05, balance=True),
    )
    encoder = preprocessing.fit(features, failing)
    inputs = encoder.encode(features)
    assert encoder.names == ["MCS"]
    assert (inputs.mean(), inputs.std(), inputs[99, 0]) == pytest.approx((0, 1, np.median(inputs[:99])))
    assert np.bincount(failing[preprocessing.sample(failing)]).tolist() == [90, 90]


def test_a_mostly_blank_column_is_set_aside():
    frame = plans(100)
    frame.loc[:60, "gantryvel"] = np.nan
    assert "blank" in cohort_of(frame).roles.set_aside["gantryvel"]
