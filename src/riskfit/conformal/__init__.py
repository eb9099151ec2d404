"""Conformal maths on anyone's tensors or arrays."""

from riskfit.conformal.ambiguity import ECDF, ApproximateECDF, Exact, MonteCarlo, Voted, draw_labels
from riskfit.conformal.classes import from_counts, from_logits, from_rankings
from riskfit.conformal.conftr import ConfTrLoss
from riskfit.conformal.intervals import (
    asymmetric_cqr_margins,
    cqr_interval,
    cqr_margin,
    split_interval,
    split_margin,
)
from riskfit.conformal.rank import conformal_quantile, conformal_rank
from riskfit.conformal.risk import Guarantee, allowed_misses, failing_needed, risk_margin, skips
from riskfit.conformal.scores import APS, RAPS, Thr
from riskfit.conformal.sets import SetPredictor, calibrate_sets, class_scores
from riskfit.conformal.smooth import CheapQuantile, SmoothAPS, SmoothThr, SortingQuantile
from riskfit.conformal.sorting import soft_permutation

__all__ = [
    "APS",
    "ECDF",
    "RAPS",
    "ApproximateECDF",
    "CheapQuantile",
    "ConfTrLoss",
    "Exact",
    "Guarantee",
    "MonteCarlo",
    "SetPredictor",
    "SmoothAPS",
    "SmoothThr",
    "SortingQuantile",
    "Thr",
    "Voted",
    "allowed_misses",
    "asymmetric_cqr_margins",
    "calibrate_sets",
    "class_scores",
    "conformal_quantile",
    "conformal_rank",
    "cqr_interval",
    "cqr_margin",
    "draw_labels",
    "failing_needed",
    "from_counts",
    "from_logits",
    "from_rankings",
    "risk_margin",
    "skips",
    "soft_permutation",
    "split_interval",
    "split_margin",
]
